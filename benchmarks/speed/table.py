"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.contenders import CONTENDERS, FEDMETA, PEER_MODES
from benchmarks.speed.workloads import WORKERS

Rates = Mapping[str, float]
"""Client updates a second, by contender."""


def ratio(rates: Rates) -> float:
    return rates[FEDMETA] / max(rates[peer] for peer in PEER_MODES)


def table(results: Mapping[str, Rates], repeats: int) -> str:
    rows = [["client updates a second", *results], ["---", *("---:" for _ in results)]]
    rows += [[name, *(f"{rates[name]:.2f}" for rates in results.values())] for name in CONTENDERS]
    rows += [["fedmeta over the faster mode", *(f"{ratio(rates):.2f}x" for rates in results.values())]]
    runs = "One run" if repeats == 1 else f"Median of {repeats} runs"
    versions = ", ".join(f"{name} {version(name)}" for name in ("fedmeta", "torch", "flwr", "ray", "opacus"))
    return "\n".join(
        [
            *(f"| {' | '.join(row)} |" for row in rows),
            "",
            f"{runs}, first round left out, {WORKERS} workers of one thread each.",
            f"{_processor()}, {_cores()} cores. Python {platform.python_version()}, {versions}.",
        ]
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
