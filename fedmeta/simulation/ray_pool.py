"""A fixed pool of Ray actors."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch
from ray.exceptions import RayActorError, RayTaskError

from fedmeta.errors import FedmetaError
from fedmeta.simulation.pool import Pool
from fedmeta.simulation.ray_cluster import ray_cluster
from fedmeta.simulation.worker import Hosting, Worker

# One call runs while the next waits, so an actor never idles during the driver's turn.
_CALLS_PER_ACTOR = 2
_LARGE_RESULTS_PER_ACTOR = 3


class _Actor(Worker):
    def __init__(self) -> None:
        torch.set_num_threads(1)
        # A step makes hundreds of objects and hardly a cycle, and each collection walks through torch's modules.
        gc.set_threshold(50_000)


class RayPool(Pool):
    def __init__(self, size: int) -> None:
        self.size = size
        # No retries: Ray would redo a client unseen, which is a participation that nobody charged.
        actor: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0, scheduling_strategy="SPREAD")(_Actor)
        self._actors = [actor.remote() for _ in range(size)]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def host(self, hosting: Hosting) -> None:
        _get([actor.host.remote(hosting) for actor in self._actors])

    def share(self, value: object) -> object:
        return ray.put(value)

    def map(self, method: str, calls: Iterable[tuple[object, ...]], *, large_results: bool) -> Iterator[Any]:
        waiting = iter(calls)
        free = deque(self._actors * _CALLS_PER_ACTOR)
        running: dict[Any, Any] = {}
        in_order: deque[Any] = deque()
        while True:
            while free and not (large_results and len(in_order) >= _LARGE_RESULTS_PER_ACTOR * self.size):
                if (arguments := next(waiting, None)) is None:
                    break
                actor = free.popleft()
                in_order.append(getattr(actor, method).remote(*arguments))
                running[in_order[-1]] = actor
            if not in_order:
                return
            if in_order[0] in running:
                (finished,), _ = ray.wait(list(running))
                free.append(running.pop(finished))
            else:
                yield _get(in_order.popleft())


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayActorError as error:
        raise FedmetaError("a Ray worker died, perhaps for lack of memory") from error
    except RayTaskError as error:
        if isinstance(error.cause, FedmetaError):
            raise error.cause from None
        raise


@contextmanager
def ray_pool(size: int) -> Iterator[RayPool]:
    with ray_cluster(size):
        pool = RayPool(size)
        try:
            yield pool
        finally:
            pool.close()
