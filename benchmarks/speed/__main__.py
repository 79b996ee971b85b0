"""`python -m benchmarks.speed`."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.speed.contenders import CONTENDERS, ContenderError, measure
from benchmarks.speed.data import write_data
from benchmarks.speed.table import Rates, ratio, table
from benchmarks.speed.workloads import WORKLOADS, Workload

LEAST_RATIO = 6


def median_rates(workload: Workload, repeats: int) -> Rates:
    rates: dict[str, list[float]] = {contender: [] for contender in CONTENDERS}
    with TemporaryDirectory(prefix="fedmeta-speed-") as folder:
        write_data(workload, Path(folder))
        # Contenders take turns, so that a drift in the machine's speed reaches all of them.
        for contender in CONTENDERS * repeats:
            rates[contender].append(rate := measure(contender, workload, Path(folder)))
            print(f"{workload.name}: {contender}: {rate:.2f} updates a second", file=sys.stderr)
    return {contender: median(values) for contender, values in rates.items()}


def benchmark(workloads: Iterable[Workload], repeats: int = 1) -> int:
    """Prints the table, and returns the exit status."""
    try:
        results = {workload.name: median_rates(workload, repeats) for workload in workloads}
    except ContenderError as error:
        print(error, file=sys.stderr)
        return 2
    print(table(results, repeats))
    if slow := [name for name, rates in results.items() if ratio(rates) < LEAST_RATIO]:
        print(f"The ratio is under {LEAST_RATIO} on: {', '.join(slow)}", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description="Client updates a second of fedmeta, and of Flower's simulation engine with Opacus.",
        epilog=f"Exits with 1 if a ratio is under {LEAST_RATIO}, and with 2 if a contender fails.",
    )
    parser.add_argument("--workload", choices=WORKLOADS, help="run only this one (default: both)")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of so many runs (default: 1)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error(f"--repeats is {options.repeats}; it must be at least 1")
    return benchmark([WORKLOADS[options.workload]] if options.workload else WORKLOADS.values(), options.repeats)


if __name__ == "__main__":
    sys.exit(main())
