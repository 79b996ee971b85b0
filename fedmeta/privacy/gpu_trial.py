"""Checks a GPU's sampler against the CPU's cipher and arithmetic, on made-up values."""

from collections.abc import Callable

import numpy as np
import torch

from fedmeta.privacy.box_muller import Words, normals_in_float64
from fedmeta.privacy.randomness import Stream

_KEY = bytes(range(0, 256, 8))
# Inside a block, and past 32 bits of the counter.
_FIRST_WORD = 2**36 + 1
_WORDS_TO_SECOND_STREAM = 2**66
# The spread has many digits, so that a compiler which rounds it to float32 is found out.
_SPREAD, _GRID = 31.000001, 1 / 16
# More than one piece, and an odd number.
_VALUES = 70_001
_PAIRS_NEAR_EDGES, _CELLS_FROM_EDGE = 128, 1e-8


def passes_trial(
    on_gpu: Callable[..., None], on_cpu: Callable[..., None], device: torch.device, dtype: torch.dtype
) -> bool:
    def cells_of(values: torch.Tensor) -> torch.Tensor:
        on_gpu(there := values.to(device, copy=True), _SPREAD * _GRID, _GRID, _stream(_FIRST_WORD))
        return there.cpu()

    found = cells_of(ordinary := torch.linspace(-9, 9, _VALUES, dtype=dtype))
    on_cpu(ordinary.numpy(), _SPREAD * _GRID, _stream(_FIRST_WORD), 1 / _GRID, None)

    # This near an edge, the finer bits and the last digits decide.
    (radii, angles), finer = _words(_FIRST_WORD), _words(_WORDS_TO_SECOND_STREAM + _FIRST_WORD).T.copy()
    normals = [normals_in_float64(*pair)[:2] for pair in zip(radii, angles, finer, strict=True)]
    noise = _SPREAD * torch.tensor(normals, dtype=torch.float64).T.flatten()
    sides = torch.tensor([-_CELLS_FROM_EDGE, _CELLS_FROM_EDGE], dtype=torch.float64).repeat(_PAIRS_NEAR_EDGES)
    near_edges = ((0.5 + sides - noise % 1) * _GRID).to(dtype)
    return found.equal(ordinary) and cells_of(near_edges).equal((near_edges / _GRID + noise).round().to(dtype))


def _stream(first_word: int) -> Stream:
    (stream := Stream(_KEY)).set_aside(first_word)
    return stream


def _words(first_word: int) -> Words:
    _stream(first_word).fill(words := np.empty((2, _PAIRS_NEAR_EDGES), np.int32))
    return words
