"""Cryptographic random streams, and the two ways to key them."""

import hashlib
import json
import mmap
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

_KEY_BYTES, _BLOCK_BYTES, _WORD_BYTES = 32, 16, 4
# OpenSSL's GCM is up to twice as fast as its counter mode with the AVX-512 of Ice Lake, and half as fast without.
_IS_GCM_QUICKER = "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", ())
# In bytes. A short stream is not worth a second cipher, and GCM refuses a message of 64 GB.
_GCM_FROM, _GCM_UNTIL = 1 << 14, 1 << 35
# Pages that are never written are all one page, which leaves the cache to the bits.
_ZEROS = memoryview(mmap.mmap(-1, 1 << 18, access=mmap.ACCESS_COPY)).toreadonly()


class Stream:
    """The AES-256-CTR key stream of one key."""

    def __init__(self, key: bytes) -> None:
        self._key, self._used = key, 0
        self._stretches = _stretches(algorithms.AES(key))
        self._cipher, self._left = next(self._stretches)

    def fill(self, array: NDArray[np.integer]) -> None:
        """Overwrite a contiguous array with random bits."""
        target = array.data.cast("B")
        self._used += len(target)
        while target:
            if not self._left:
                self._cipher, self._left = next(self._stretches)
            count = min(len(target), len(_ZEROS), self._left)
            self._cipher.update_into(_ZEROS[:count], target[:count])
            target, self._left = target[count:], self._left - count

    def set_aside(self, words: int) -> tuple[bytes, int]:
        """Skip so many words of 32 bits, for a GPU to make. Returns the key and the number of the first."""
        first = -(-self._used // _WORD_BYTES)
        self._used = (first + words) * _WORD_BYTES
        self._stretches, self._left = _counting_from(algorithms.AES(self._key), self._used), 0
        return self._key, first

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Multiples of 2^-53 in (0, 1], so that `uniform <= p` holds with probability at most p."""
        bits = np.empty(count, np.uint64)
        if count:
            self.fill(bits)
        return ((bits >> np.uint64(11)) + np.uint64(1)) * 2.0**-53

    def integer(self) -> int:
        """A seed for a generator whose draws need not be secret."""
        self.fill(bits := np.empty(4, np.uint8))
        return int.from_bytes(bits.data)


def counting_from_block_two(aes: algorithms.AES) -> CipherContext:
    """Counter mode, for less than 64 GB. GCM has the same key stream, and its tag is never read."""
    return Cipher(aes, modes.GCM(bytes(12))).encryptor() if _IS_GCM_QUICKER else _counter_mode(aes, 2)


def _stretches(aes: algorithms.AES) -> Iterator[tuple[CipherContext, int]]:
    """The ciphers that give the stream in turn, with their bytes. A key serves one stream, so it counts from zero."""
    yield _counter_mode(aes, 0), _GCM_FROM
    quick = counting_from_block_two(aes)
    quick.update(_ZEROS[2 * _BLOCK_BYTES : _GCM_FROM])
    yield quick, _GCM_UNTIL - _GCM_FROM
    yield from _counting_from(aes, _GCM_UNTIL)


def _counting_from(aes: algorithms.AES, byte: int) -> Iterator[tuple[CipherContext, int]]:
    cipher = _counter_mode(aes, byte // _BLOCK_BYTES)
    cipher.update(_ZEROS[: byte % _BLOCK_BYTES])
    yield cipher, sys.maxsize


def _counter_mode(aes: algorithms.AES, first_block: int) -> CipherContext:
    return Cipher(aes, modes.CTR(first_block.to_bytes(_BLOCK_BYTES))).encryptor()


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
