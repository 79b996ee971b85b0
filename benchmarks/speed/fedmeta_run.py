"""fedmeta, through its public API."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

import fedmeta
from benchmarks.speed.data import TEXT, TOKENIZER
from benchmarks.speed.workloads import CLIP, LEARNING_RATE, NOISE_MULTIPLIER, Workload


class FirstRound(fedmeta.Observer):
    seconds = None
    """From the start of this process to the end of the first round."""

    def finished_round(self, report: object) -> None:
        self.seconds = self.seconds or time.time() - psutil.Process().create_time()


def measure(workload: Workload, folder: Path, workers: int) -> dict[str, float]:
    first = FirstRound()
    with TemporaryDirectory(dir=folder) as scratch:
        summary = fedmeta.run(scenario(workload, folder, workers), out=Path(scratch, "run"), observer=first).metrics
    planned = workload.rounds * workload.cohort
    if summary["client_updates"] != planned:
        raise RuntimeError(f"fedmeta made {summary['client_updates']} of {planned} updates")
    return {"rate": summary["updates_per_second"], "first_round": first.seconds}


def scenario(workload: Workload, folder: Path, workers: int) -> dict[str, Any]:
    """Explicit, so that a new default cannot change the work. With no seed, the noise is secret."""
    return {
        "data": {
            "source": str(folder / TEXT),
            "tokenizer": str(folder / TOKENIZER),
            "window": workload.window,
            "min_records": 0,
            "validation_fraction": 0.0,
            "test_fraction": 0.0,
        },
        "model": {
            "name": "lstm",
            "embedding": workload.embedding,
            "hidden": workload.hidden,
            "layers": workload.layers,
            "warm_start": False,
        },
        "client": {
            "optimizer": "sgd",
            "learning_rate": LEARNING_RATE,
            "steps": workload.steps,
            "batch_size": workload.batch_size,
            "nominal_records": workload.records,
            "windows": 1,
            "max_participations": 1,
            "release": "last",
        },
        # FedAvg's step, with the work of weighing the updates on top.
        "server": {
            "rounds": workload.rounds,
            "cohort": workload.cohort,
            "weighting": "auto",
            "optimizer": "sgd",
            "learning_rate": 1.0,
            "momentum": 0.0,
            "schedule": "constant",
        },
        "privacy": {
            "protect": ["task_global"],
            "task_global": {"noise_multiplier": NOISE_MULTIPLIER, "clip": CLIP, "delta": 1e-5},
            "secure_aggregation": workload.shares_noise,
        },
        "evaluation": {"holdout": "clients", "clients": 0, "every": 0, "baselines": []},
        "simulation": {"workers": workers, "gradients": "fast", "device": workload.device},
    }
