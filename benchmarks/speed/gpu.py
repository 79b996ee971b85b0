"""`python -m benchmarks.speed.gpu`: fedmeta and Opacus on one GPU."""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks.speed.contenders import FEDMETA, ON_THE_CPU, OPACUS_MODES, measure
from benchmarks.speed.data import write_data
from benchmarks.speed.parts import median_seconds
from benchmarks.speed.table import table
from benchmarks.speed.workloads import WORKLOADS, Workload
from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import SecretKeys

_OPACUS_ROUNDS = 3


def median_figures(workload: Workload, repeats: int) -> dict[str, float]:
    rounds = workload.clients // workload.cohort
    on_gpu = replace(workload, device="cuda", rounds=rounds, opacus_rounds=_OPACUS_ROUNDS)
    contenders = {name: (name, on_gpu) for name in (FEDMETA, *(() if workload.shares_noise else OPACUS_MODES))}
    runs: dict[str, list[float]] = defaultdict(list)
    with TemporaryDirectory(prefix="fedmeta-speed-") as folder:
        write_data(workload, Path(folder))
        for _ in range(repeats):
            for name, contender in (contenders | {ON_THE_CPU: (FEDMETA, workload)}).items():
                runs[name].append(measure(*contender, Path(folder))["rate"])
                print(f"{workload.name}: {name}: {runs[name][-1]:.2f} updates a second", file=sys.stderr)
    return {name: median(rates) for name, rates in runs.items()}


def noise_times(count: int) -> str:
    values, stream = torch.zeros(count, device="cuda"), SecretKeys().stream()

    def by_the_cpu() -> None:
        add_gaussian((here := values.cpu()).numpy(), 1.0, stream)
        values.copy_(here)

    jobs = {
        "on the GPU": partial(add_gaussian, values, 1.0, stream),
        "by way of the CPU": by_the_cpu,
        "torch.randn": lambda: values.add_(torch.randn_like(values)),
    }
    seconds = median_seconds({name: lambda job=job: (job(), torch.cuda.synchronize()) for name, job in jobs.items()}, 1)
    return f"Noise on {count:,} values: " + ", ".join(f"{name} {each * 1e3:.2f} ms" for name, each in seconds.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.gpu", description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="run only this one; repeatable")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of so many runs (default: 3)")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    results = {name: median_figures(WORKLOADS[name], options.repeats) for name in options.workload or WORKLOADS}
    print(table(results, options.repeats), f"{torch.cuda.get_device_name()}.", noise_times(4_650_000), sep="\n")
