"""Times and weighs one contender, in processes of its own."""

import multiprocessing
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.lora.workload import BATCH, THREADS, WARM_UP_BATCHES

OURS, PLAIN, OPACUS = (
    "fedmeta",
    "peft, no privacy",
    {"peft and Opacus, hooks": "hooks", "peft and Opacus, ghost": "ghost"},
)
_SECONDS_BETWEEN_WEIGHINGS = 0.2


class Figures(NamedTuple):
    records_a_second: float
    gigabytes: float


def contend(name, precision, batches, share, ready, spans) -> None:
    if name == OURS:
        from benchmarks.lora.ours import our_steps

        step = our_steps(precision, batches)
    else:
        from benchmarks.lora.peers import peer_steps

        step = peer_steps(OPACUS.get(name), precision, batches)
    for index in range(WARM_UP_BATCHES):
        step(index)
    ready.wait()
    started = time.monotonic()
    for index in range(WARM_UP_BATCHES, len(batches))[share]:
        step(index)
    spans.put((started, time.monotonic()))


def measure(name: str, precision: str, batches: list[list[str]]) -> Figures:
    """Memory is the peak of all its processes together, loading included, with a page that they share counted once."""
    context, count = multiprocessing.get_context("spawn"), THREADS if name == OURS else 1
    ready, spans, peak = context.Barrier(count), context.SimpleQueue(), 0
    shares = (slice(first, None, count) for first in range(count))
    processes = [
        context.Process(target=contend, args=(name, precision, batches, each, ready, spans)) for each in shares
    ]
    for process in processes:
        process.start()
    while alive := [each for each in processes if each.is_alive()]:
        if any(each.exitcode for each in processes):
            ready.abort()
        with suppress(psutil.Error):
            peak = max(peak, sum(psutil.Process(each.pid).memory_full_info().pss for each in alive))
        time.sleep(_SECONDS_BETWEEN_WEIGHINGS)
    if any(each.exitcode for each in processes):
        raise SystemExit(f"{name} failed")
    starts, ends = zip(*(spans.get() for _ in processes), strict=True)
    return Figures((len(batches) - WARM_UP_BATCHES) * BATCH / (max(ends) - min(starts)), peak / 1e9)
