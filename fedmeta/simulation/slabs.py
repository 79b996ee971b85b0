"""Reusable memory that the driver shares with workers on its own machine.

On the phone workload an update takes 13% less CPU time than through Ray's object store; on the paper's, about as much.
Each object in that store costs several messages between processes. A slab costs one copy, and has no name on a disk,
so no crash can leave one behind.
"""

import math
import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmeta.files import PRIVATE_FILE

Bytes = NDArray[np.uint8]
_ALIGNMENT = 64


@dataclass(frozen=True)
class _Span:
    """Stands for an array in a slab."""

    start: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Loan:
    """The slab is lent again once nothing holds `memory`, or an array within it."""

    path: str
    memory: Bytes


class Slabs:
    def __init__(self) -> None:
        self._files: list[int] = []
        self._free: list[tuple[str, mmap.mmap]] = []

    @staticmethod
    def are_possible() -> bool:
        """Workers open a slab as a file of the driver's, which takes Linux."""
        files = Path(f"/proc/{os.getpid()}/fd")
        return hasattr(os, "memfd_create") and files.exists() and files.stat().st_uid == os.geteuid()

    def lend(self, size: int) -> Loan:
        """Pages that are never written take no memory."""
        if slab := next((each for each in reversed(self._free) if len(each[1]) >= size), None):
            self._free.remove(slab)
        else:
            self._files.append(file := os.memfd_create("fedmeta"))
            os.fchmod(file, PRIVATE_FILE)
            os.ftruncate(file, size)
            slab = (f"/proc/{os.getpid()}/fd/{file}", mmap.mmap(file, size))
        memory = np.frombuffer(slab[1], np.uint8)
        weakref.finalize(memory, self._free.append, slab)
        return Loan(slab[0], memory)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())


class SharedArgument:
    """An argument whose arrays lie in a slab. A worker receives the value itself."""

    def __init__(self, value: object, loan: Loan) -> None:
        self._outline, self._loan = to_shared_memory(value, loan.memory), loan

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._outline, self._loan.path)


def _received(outline: object, path: str) -> object:
    return from_shared_memory(outline, opened(path))


@cache
def opened(path: str) -> Bytes:
    with Path(path).open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def size_of(value: object) -> int:
    arrays: list[NDArray[Any]] = []
    _changing(value, np.ndarray, arrays.append)
    return sum(each.nbytes + _ALIGNMENT for each in arrays)


def to_shared_memory(value: object, memory: Bytes) -> object:
    """Copy the value's arrays into a slab, and return its outline. An array that does not fit stays in that."""
    end = 0

    def moved(array: NDArray[Any]) -> object:
        nonlocal end
        if end + array.nbytes > len(memory):
            return array
        span = _Span(end, array.dtype.str, array.shape)
        _view(span, memory)[...] = array
        end += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return span

    return _changing(value, np.ndarray, moved)


def from_shared_memory(outline: object, memory: Bytes) -> object:
    def read_only(span: _Span) -> NDArray[Any]:
        array = _view(span, memory)
        array.flags.writeable = False
        return array

    return _changing(outline, _Span, read_only)


def _view(span: _Span, memory: Bytes) -> NDArray[Any]:
    size = math.prod(span.shape) * np.dtype(span.dtype).itemsize
    return memory[span.start : span.start + size].view(span.dtype).reshape(span.shape)


def _changing(value: object, kind: type, change: Callable[[Any], object]) -> object:
    """A copy of nested lists, dicts and named tuples, with each value of one kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: _changing(each, kind, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_changing(each, kind, change) for each in value]
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_changing(each, kind, change) for each in value)
    return value
