"""Coordinates for the LSTM's gradient in which every layer's inputs have no mean and the same spread all round.

A few directions of a layer's input are far longer than the rest. They would take up most of the clip, and the noise
would drown the others. So a client takes its gradient as if the layer's weights acted on `matrix @ input + offset`.
The embedding's input is a word, and there the rare ones would drown, so each word's row has a scale.
The client clips and noises that gradient, so its guarantee holds whatever the maps and scales are.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.kernels.portable import Array, Kernels
from fedmeta.models.parts import WORD_TABLE
from fedmeta.training.flat import Layout, unflatten

# These were chosen on validation clients; see docs/shared-noise.md.
_DAMPING = 0.1
"""Added to each direction's variance, in mean variances, so that one with none is not blown up."""
_LSTM_SCALE = 0.7
_COMMON_WORDS_SCALE, _POWER_OF_RARITY = 0.5, 0.25
_COMMON, _RAREST = 5e-3, 2e-5
"""The shares of the text between which a word's scale grows."""


class InputMap(NamedTuple):
    matrix: Array
    offset: Array


class Whitening(NamedTuple):
    """A scale for each word, and then a map for each weight matrix but the embedding, in the model's order."""

    flat: Tensor
    layout: Layout
    """The model's."""

    @classmethod
    def fitted(cls, inputs: Mapping[str, NDArray[Any]], word_counts: NDArray[Any], layout: Layout) -> Self:
        """`inputs` has rows that each weight matrix has met, by its name."""
        shares = torch.from_numpy(word_counts / max(1, word_counts.sum()))
        parts = [_COMMON_WORDS_SCALE * ((shares + _COMMON) / (shares + _RAREST)) ** _POWER_OF_RARITY]
        for name, _ in _matrices(layout):
            rows = torch.from_numpy(inputs[name]).double().nan_to_num(0, 0, 0)
            mean = rows.mean(0)
            variances, directions = torch.linalg.eigh((rows - mean).T @ (rows - mean) / len(rows))
            gains = (variances.clamp(min=0) + _DAMPING * variances.mean()).rsqrt()
            # The inputs keep their total variance, and so the layer its share of the clip.
            gains = (gains * (variances.sum() / (variances * gains**2).sum()).sqrt()).nan_to_num(1, 1, 1)
            matrix = directions * gains @ directions.T * (_LSTM_SCALE if name.startswith("lstm") else 1)
            parts += [matrix.flatten(), -matrix @ mean]
        return cls(torch.cat(parts).float(), layout)

    @property
    def word_scales(self) -> Tensor:
        """A table of width 1."""
        return self.flat[: _words(self.layout), None]

    def maps(self, kernels: Kernels) -> dict[str, InputMap]:
        return {name: InputMap(*map(kernels.array, each)) for name, each in self._maps()}

    def to_weights(self, step: Tensor) -> None:
        """Turn a step in these coordinates into the change of the model's weights that has the same effect."""
        parts = unflatten(step, self.layout)
        parts[WORD_TABLE].mul_(self.word_scales)
        for name, (matrix, offset) in self._maps():
            parts[name.replace("weight", "bias")].add_(parts[name] @ offset)
            parts[name].copy_(parts[name] @ matrix)

    def _maps(self) -> Iterator[tuple[str, InputMap]]:
        rest = self.flat[_words(self.layout) :]
        for name, width in _matrices(self.layout):
            matrix, offset, rest = rest.tensor_split((width * width, width * (width + 1)))
            yield name, InputMap(matrix.view(width, width), offset)


def whitening_size(layout: Layout) -> int:
    return _words(layout) + sum(width * (width + 1) for _, width in _matrices(layout))


def _words(layout: Layout) -> int:
    return layout[WORD_TABLE][0]


def _matrices(layout: Layout) -> list[tuple[str, int]]:
    return [(name, shape[1]) for name, shape in layout.items() if len(shape) == 2 and name != WORD_TABLE]
