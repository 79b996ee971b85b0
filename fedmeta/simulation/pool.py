"""Where workers run: in this process, or as Ray actors."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from fedmeta.simulation.worker import Hosting, Worker

T = TypeVar("T")
_MOST_DEFAULT_WORKERS = 8


class Pool(ABC):
    size: int

    @abstractmethod
    def host(self, hosting: Hosting) -> None:
        """Set every worker up for a run."""

    @abstractmethod
    def share(self, value: object) -> object:
        """A stand-in for a large argument that several calls take."""

    @abstractmethod
    def map(self, method: str, calls: Iterable[tuple[object, ...]], *, large_results: bool) -> Iterator[Any]:
        """Call a `Worker` method with each tuple of arguments, and yield the results in that order."""

    def run_all(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        return self.map("call", ((job,) for job in jobs), large_results=False)


class InProcessPool(Pool):
    size = 1

    def __init__(self) -> None:
        self._worker = Worker()

    def host(self, hosting: Hosting) -> None:
        self._worker.host(hosting)

    def share(self, value: object) -> object:
        return value

    def map(self, method: str, calls: Iterable[tuple[object, ...]], *, large_results: bool) -> Iterator[Any]:
        return (getattr(self._worker, method)(*arguments) for arguments in calls)


@contextmanager
def one_thread() -> Iterator[None]:
    """The number of threads changes the last bits of a product, so every process computes with one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_WORKERS)
