"""Cryptographic random streams, and the two ways to key them."""

import hashlib
import json
import mmap
import secrets
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

_KEY_BYTES = 32
# Pages that are never written are all one page, which leaves the cache to the bits.
_ZEROS = memoryview(mmap.mmap(-1, 1 << 18, access=mmap.ACCESS_COPY)).toreadonly()


class Stream:
    """The AES-256-CTR key stream of one key."""

    def __init__(self, key: bytes) -> None:
        # A key serves one stream only, so the counter may start at zero.
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, array: NDArray[np.integer]) -> None:
        """Overwrite a contiguous array with random bits."""
        target = array.data.cast("B")
        for start in range(0, len(target), len(_ZEROS)):
            piece = target[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Multiples of 2^-53 in (0, 1], so that `uniform <= p` holds with probability at most p."""
        bits = np.empty(count, np.uint64)
        if count:
            self.fill(bits)
        return ((bits >> np.uint64(11)) + np.uint64(1)) * 2.0**-53

    def integer(self) -> int:
        """A seed for a generator whose draws need not be secret."""
        return int.from_bytes(self._cipher.update(bytes(4)))


class KeySource(Protocol):
    def stream(self, *labels: str | int) -> Stream:
        """A stream that is independent of those with other labels (round, client, purpose)."""


@dataclass(frozen=True)
class SecretKeys:
    """Every stream has a fresh key from the operating system: nothing to store, nothing to replay."""

    def stream(self, *labels: str | int) -> Stream:
        return Stream(secrets.token_bytes(_KEY_BYTES))


@dataclass(frozen=True)
class SeededKeys:
    """Repeatable streams, for research. Anyone who guesses the seed can redraw the noise."""

    seed: int

    def stream(self, *labels: str | int) -> Stream:
        return Stream(hashlib.sha256(json.dumps([self.seed, *labels]).encode()).digest())


def key_source(seed: int | None) -> KeySource:
    return SecretKeys() if seed is None else SeededKeys(seed)
