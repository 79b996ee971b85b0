"""Opens the pool that a scenario asks for. Nothing here loads torch, so Ray can start before that is imported."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from fedmeta.simulation.ray_cluster import (
    connection_on_loopback,
    connection_to_users_cluster,
    is_connected,
    private_cluster,
)

if TYPE_CHECKING:
    from fedmeta.simulation.pool import Pool

_MOST_DEFAULT_WORKERS = 8


@contextmanager
def launching(workers: int | None, address: str | None = None) -> Iterator[Callable[[], "Pool"]]:
    """The workers start in the background. The function that is yielded waits for them, and returns their pool.

    A cluster that the caller has already joined is used as it is.
    """
    with ExitStack() as stack:
        private_access = None
        if workers != 0 and not is_connected():
            if address is None:
                workers = workers or default_workers()
                private_access = stack.enter_context(private_cluster(workers))
            else:
                stack.enter_context(connection_to_users_cluster(address))

        def pool() -> "Pool":
            from fedmeta.kernels.threads import one_thread
            from fedmeta.simulation.pool import InProcessPool

            stack.enter_context(one_thread())
            if workers == 0:
                return InProcessPool()
            from fedmeta.simulation.ray_pool import RayPool  # A run in process never imports Ray.

            if private_access is not None:
                stack.enter_context(connection_on_loopback(private_access()))
            return stack.enter_context(closing(RayPool(workers, is_private=private_access is not None)))

        yield pool


@contextmanager
def open_pool(workers: int | None, address: str | None = None) -> Iterator["Pool"]:
    with launching(workers, address) as pool:
        yield pool()


def default_workers() -> int:
    return min(usable_cores(), _MOST_DEFAULT_WORKERS)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
