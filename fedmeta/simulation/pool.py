"""Where workers run: in this process, or as Ray actors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fedmeta.simulation.worker import Worker, WorkerSetup

T = TypeVar("T")
RESULT_BYTES_PER_CALL = 8 << 20
"""A call's results are held together, so callers keep to about this, unless one alone is larger."""

Arguments = tuple[Any, ...]
Redo = Callable[[Arguments], Arguments | None]


def unchanged(arguments: Arguments) -> Arguments:
    return arguments


class Pool(ABC):
    size: int
    shares_disk: bool
    """Whether the workers are sure to see this process's files."""

    @abstractmethod
    def host(self, setup: WorkerSetup) -> None:
        """Set every worker up for a run."""

    @abstractmethod
    def share(self, value: object) -> object:
        """A stand-in for a large argument that several calls take."""

    @abstractmethod
    def map(
        self, method: str, calls: Iterable[Arguments], *, large_results: bool, redo: Redo = unchanged
    ) -> Iterator[Any]:
        """Call a `Worker` method with each tuple of arguments, and yield the results in that order.

        A call whose worker dies is made again with the arguments that `redo` gives. With None it has no result.
        """

    def run_all(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        """A job may run twice, so it must not spend budget that it does not charge itself."""
        return self.map("call", ((job,) for job in jobs), large_results=False)


class InProcessPool(Pool):
    size, shares_disk = 1, True

    def __init__(self) -> None:
        self._worker = Worker()

    def host(self, setup: WorkerSetup) -> None:
        self._worker.host(setup)

    def share(self, value: object) -> object:
        return value

    def map(
        self, method: str, calls: Iterable[Arguments], *, large_results: bool, redo: Redo = unchanged
    ) -> Iterator[Any]:
        return (getattr(self._worker, method)(*arguments) for arguments in calls)
