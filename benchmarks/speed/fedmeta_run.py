"""fedmeta, through its public API."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fedmeta
from benchmarks.speed.data import TEXT, TOKENIZER
from benchmarks.speed.workloads import BATCH_SIZE, CLIP, LEARNING_RATE, NOISE_MULTIPLIER, WINDOW, WORKERS, Workload


def updates_per_second(workload: Workload, folder: Path) -> float:
    with TemporaryDirectory(dir=folder) as scratch:
        summary = fedmeta.run(scenario(workload, folder), out=Path(scratch, "run")).metrics
    planned = workload.fedmeta_rounds * workload.cohort
    if summary["client_updates"] != planned:
        raise RuntimeError(f"fedmeta made {summary['client_updates']} of {planned} updates")
    return float(summary["updates_per_second"])


def scenario(workload: Workload, folder: Path) -> dict[str, Any]:
    """Explicit, so that a new default cannot change the work. With no seed, the noise is secret."""
    return {
        "data": {
            "source": str(folder / TEXT),
            "tokenizer": str(folder / TOKENIZER),
            "window": WINDOW,
            "min_records": 0,
            "validation_fraction": 0.0,
            "test_fraction": 0.0,
        },
        "model": {
            "name": "lstm",
            "embedding": workload.embedding,
            "hidden": workload.hidden,
            "layers": workload.layers,
        },
        "client": {
            "optimizer": "sgd",
            "learning_rate": LEARNING_RATE,
            "steps": workload.steps,
            "batch_size": BATCH_SIZE,
            "nominal_records": workload.records,
            "windows": 1,
            "max_participations": 1,
            "release": "last",
        },
        # This server step is FedAvg.
        "server": {
            "rounds": workload.fedmeta_rounds,
            "cohort": workload.cohort,
            "optimizer": "sgd",
            "learning_rate": 1.0,
            "momentum": 0.0,
            "schedule": "constant",
        },
        "privacy": {
            "protect": ["task_global"],
            "task_global": {"noise_multiplier": NOISE_MULTIPLIER, "clip": CLIP, "delta": 1e-5},
        },
        "evaluation": {"holdout": "clients", "clients": 0, "every": 0, "baselines": []},
        "simulation": {"workers": WORKERS, "gradients": "fast", "device": "cpu"},
    }
