"""Masks: the seeds that they come from, and their addition modulo 2^32."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import algorithms
from numpy.typing import NDArray

from fedmeta.masking.identity import agree
from fedmeta.masking.wire import digest
from fedmeta.privacy.randomness import counting_from_block_two

_PIECE_CELLS = 1 << 16
_ZEROS = memoryview(bytes(4 * _PIECE_CELLS))


class Mask(NamedTuple):
    key: bytes
    is_added: bool


def self_mask(context: bytes, seed: bytes, *, is_added: bool) -> Mask:
    return Mask(digest(b"self mask", context, seed), is_added)


def seed_commitment(context: bytes, seed: bytes) -> bytes:
    """It lets the server tell a wrong share from a right one."""
    return digest(b"seed commitment", context, seed)


def pair_mask(context: bytes, owner: int, private: X25519PrivateKey, neighbour: int, public: bytes) -> Mask:
    """The owner's mask for one neighbour, whose own mask for the owner cancels it."""
    pair = (index.to_bytes(4) for index in sorted([owner, neighbour]))
    return Mask(digest(b"pair mask", context, agree(private, public), *pair), owner < neighbour)


def apply_masks(cells: NDArray[np.uint32], masks: Iterable[Mask]) -> None:
    """In place, one piece at a time, so that the piece stays in the cache for all the masks."""
    streams = [
        (counting_from_block_two(algorithms.AES(key)), np.add if is_added else np.subtract) for key, is_added in masks
    ]
    scratch = np.empty(_PIECE_CELLS, "<u4")
    for start in range(0, len(cells), _PIECE_CELLS):
        piece = cells[start : start + _PIECE_CELLS]
        bits = scratch[: len(piece)]
        zeros, target = _ZEROS[: bits.nbytes], bits.data.cast("B")
        for stream, operation in streams:
            stream.update_into(zeros, target)
            operation(piece, bits, out=piece)
