"""Opens the pool that a scenario asks for."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedmeta.simulation.pool import InProcessPool, Pool, default_workers, one_thread


@contextmanager
def open_pool(workers: int | None) -> Iterator[Pool]:
    with one_thread():
        if workers == 0:
            yield InProcessPool()
            return
        from fedmeta.simulation.ray_pool import ray_pool  # A run in process never imports Ray.

        with ray_pool(workers or default_workers()) as pool:
            yield pool
