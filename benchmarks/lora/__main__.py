"""`python -m benchmarks.lora UBUNTU_IRC_FILE`. It exits with 1 if a target is missed."""

import argparse
import multiprocessing
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.lora.workload import BATCH, THREADS, WARM_UP_BATCHES, batches_of_messages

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


def compare(precision: str, batches: list[list[str]], repeats: int) -> bool:
    from benchmarks.results.tables import meets, show_row

    # Contenders take turns, so that a drift in the machine's speed reaches all of them.
    runs = [{name: measure(name, precision, batches) for name in (OURS, PLAIN, *OPACUS)} for _ in range(repeats)]
    found = {name: Figures(*map(median, zip(*(run[name] for run in runs), strict=True))) for name in runs[0]}
    for name, each in found.items():
        show_row(precision, name, f"{each.records_a_second:.1f} records a second", f"{each.gigabytes:.2f} GB")
    ours, plain, opacus = found[OURS], found[PLAIN], max(found[name] for name in OPACUS)
    return all(
        [
            meets("speed over the faster mode of Opacus", ours.records_a_second / opacus.records_a_second, 1.5),
            meets("speed over peft without privacy", ours.records_a_second / plain.records_a_second, 1),
            meets("peft's memory over ours", plain.gigabytes / ours.gigabytes, 1 / 1.2),
        ]
    )


def main() -> int:
    import torch

    from benchmarks.speed.table import processor
    from fedmeta.models.pretrained.products import has_fast_bfloat16

    parser = argparse.ArgumentParser(prog="python -m benchmarks.lora", description=__doc__)
    parser.add_argument("messages", type=Path, help="ubuntu_irc.jsonl.gz, as docs/data.md describes it")
    parser.add_argument("--batches", type=int, default=12, help="how many are timed (default: 12)")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of so many runs (default: 3)")
    parser.add_argument("--precision", choices=("bfloat16", "float32"), action="append", help="run only this one")
    options = parser.parse_args()
    available = ["bfloat16", "float32"] if has_fast_bfloat16(torch.device("cpu")) else ["float32"]
    batches = batches_of_messages(options.messages, options.batches)
    print(f"{processor()}, {THREADS} threads")
    verdicts = [
        compare(each, batches, options.repeats) for each in available if each in (options.precision or available)
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
