"""The figures as Markdown, and their targets."""

import platform
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.contenders import FEDMETA, ON_THE_CPU, ONE_WORKER, OPACUS_MODES, PFL
from benchmarks.speed.workloads import WORKERS
from fedmeta.simulation.launch import usable_cores

Figures = Mapping[str, float]


class Row(NamedTuple):
    label: str
    value: Callable[[Figures], float]
    form: str = "{:.2f}"
    at_least: Mapping[str, float] = {}
    at_most: Mapping[str, float] = {}


def _opacus(figures: Figures) -> str:
    return max(OPACUS_MODES, key=figures.__getitem__)


def _figure(name: str) -> Callable[[Figures], float]:
    return lambda figures: figures[name]


def _both(bound: float) -> dict[str, float]:
    return {"phone": bound, "paper": bound}


_ROWS = [
    *(
        Row(f"{name}: updates a second", _figure(name))
        for name in (FEDMETA, ONE_WORKER, ON_THE_CPU, *OPACUS_MODES, PFL)
    ),
    Row(
        "over the faster mode of Opacus",
        lambda f: f[FEDMETA] / f[_opacus(f)],
        "{:.1f}x",
        at_least={"phone": 15, "paper": 10, "hospital": 5},
    ),
    Row("over the CPU", lambda f: f[FEDMETA] / f[ON_THE_CPU], "{:.1f}x"),
    Row("over pfl", lambda f: f[FEDMETA] / f[PFL], "{:.2f}x", at_least={"phone": 2, "paper": 1.5, "cohort": 3}),
    Row("share of the matrix-product limit", lambda f: f[FEDMETA] / f["limit"], "{:.0%}"),
    Row("two workers over one", lambda f: f[FEDMETA] / f[ONE_WORKER], "{:.2f}x", at_least=_both(1.6)),
    *(
        Row(f"time of {name} over sgd", _figure(name), "{:.2f}x", at_most=_both(1.5))
        for name in ("signsgd", "adam", "plug-in")
    ),
    Row("noise over torch.randn", _figure("noise"), "{:.1f}x", at_least=_both(2.5)),
    Row("seconds to the end of the first round", _figure(f"first_round of {FEDMETA}"), "{:.0f}", at_most=_both(25)),
    *(Row(f"{name}: GB", lambda f, n=name: f[f"memory of {n}"] / 1e9) for name in (FEDMETA, *OPACUS_MODES)),
    Row(
        "memory over the faster mode of Opacus",
        lambda f: f[f"memory of {FEDMETA}"] / f[f"memory of {_opacus(f)}"],
        at_most={"hospital": 0.5},
    ),
]


def _values(row: Row, results: Mapping[str, Figures]) -> dict[str, float]:
    """By workload, where it was measured."""
    values = {}
    for workload, figures in results.items():
        with suppress(KeyError):
            values[workload] = row.value(figures)
    return values


def missed_targets(results: Mapping[str, Figures]) -> list[str]:
    return [
        f"{workload}: {row.label} is {value:.3g}; the target is {(row.at_least or row.at_most)[workload]:g}"
        for row in _ROWS
        for workload, value in _values(row, results).items()
        if not row.at_least.get(workload, value) <= value <= row.at_most.get(workload, value)
    ]


def table(results: Mapping[str, Figures], repeats: int) -> str:
    rows = [["", *results], ["---", *("---:" for _ in results)]]
    for row in _ROWS:
        if values := _values(row, results):
            rows.append([row.label, *(row.form.format(values[name]) if name in values else "" for name in results)])
    runs = "One run" if repeats == 1 else f"Median of {repeats} runs"
    versions = ", ".join(f"{name} {version(name)}" for name in ("fedmeta", "torch", "flwr", "ray", "opacus"))
    return "\n".join(
        [
            *(f"| {' | '.join(row)} |" for row in rows),
            "",
            f"{runs}, first round left out, {WORKERS} workers of one thread each.",
            f"{processor()}, {usable_cores()} cores. Python {platform.python_version()}, {versions}.",
        ]
    )


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
