"""`python -m benchmarks.lora UBUNTU_IRC_FILE`. It exits with 1 if a target is missed."""

import argparse
import os
import sys
from pathlib import Path
from statistics import median

from benchmarks.lora.measuring import OPACUS, OURS, PLAIN, Figures, measure
from benchmarks.lora.workload import THREADS, batches_of_messages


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
    from fedmeta.simulation.ray_cluster import WORKER_ENVIRONMENT

    parser = argparse.ArgumentParser(prog="python -m benchmarks.lora", description=__doc__)
    parser.add_argument("messages", type=Path, help="ubuntu_irc.jsonl.gz, as docs/data.md describes it")
    parser.add_argument("--batches", type=int, default=12, help="how many are timed (default: 12)")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of so many runs (default: 3)")
    parser.add_argument("--precision", choices=("bfloat16", "float32"), action="append", help="run only this one")
    options = parser.parse_args()
    available = ["bfloat16", "float32"] if has_fast_bfloat16(torch.device("cpu")) else ["float32"]
    batches = batches_of_messages(options.messages, options.batches)
    os.environ.update({key: value for key, value in WORKER_ENVIRONMENT.items() if key.startswith("MALLOC")})
    print(f"{processor()}, {THREADS} threads")
    verdicts = [
        compare(each, batches, options.repeats) for each in available if each in (options.precision or available)
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
