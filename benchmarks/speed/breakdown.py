"""`python -m benchmarks.speed.breakdown`: where an update spends its time, and what stacking gains."""

import cProfile
import pstats
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from benchmarks.speed.data import write_data
from benchmarks.speed.fedmeta_run import scenario
from benchmarks.speed.parts import inputs_of, median_seconds, task_of, trainer_of
from benchmarks.speed.workloads import COHORT, PAPER, PHONE, WORKERS, Workload
from fedmeta import Observer, load_scenario
from fedmeta.kernels.portable import Kernels
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import prepare
from fedmeta.simulation.launch import open_pool
from fedmeta.simulation.pool import Pool
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer

_STACK = 10
_TURNS = 5
_PARTS = {
    "products": ("/products.py", "halves/packing.py", "halves/sums.py"),
    "recurrence": ("/recurrence.py",),
    "softmax": ("kernels/softmax.py",),
    "norms": ("/norms.py",),
    "noise and SGD": ("privacy/noise.py", "privacy/box_muller.py", "privacy/randomness.py", "update_into"),
}


def shares(workload: Workload, updates: int) -> str:
    # The profiler cannot look into the compiled step, so the layers go in turn.
    with patch("fedmeta.training.gradients.direct.spans_of", return_value=None):
        trainer, profile = trainer_of(workload), cProfile.Profile()
    start, turns = trainer.model.weights.clone(), [inputs_of(workload, seed) for seed in range(updates)]
    trainer.update(start, *turns[0])
    for turn in turns:
        profile.runcall(trainer.update, start, *turn, is_same_start=True)
    seconds: Counter[str] = Counter()
    for (file, _, function), (_, _, own, *_) in pstats.Stats(profile).stats.items():
        parts = (part for part, marks in _PARTS.items() if any(mark in file + function for mark in marks))
        seconds[next(parts, "copies and Python")] += own
    listed = ", ".join(f"{part} {own / seconds.total():.0%}" for part, own in seconds.most_common())
    return f"{seconds.total() / updates * 1e3:.0f} ms an update: {listed}"


def _seconds_of_training(workload: Workload, updates: int) -> float:
    trainer = trainer_of(workload)
    start, turns = trainer.model.weights.clone(), [inputs_of(workload, seed) for seed in range(updates)]
    trainer.update(start, *turns[0])
    started = time.perf_counter()
    for turn in turns:
        trainer.update(start, *turn, is_same_start=True)
    return (time.perf_counter() - started) / updates


def beside_training(workload: Workload, pool: Pool) -> str:
    """Short runs take turns with as many updates that the same workers only train."""
    job = partial(_seconds_of_training, workload, (workload.rounds - 1) * workload.cohort // WORKERS)
    added = []
    with TemporaryDirectory(prefix="fedmeta-speed-") as folder:
        write_data(workload, Path(folder))
        preparation = prepare(load_scenario(scenario(workload, Path(folder), WORKERS)))
        for turn in range(_TURNS):
            with open_run(preparation, RunFolder(Path(folder, f"run-{turn}"))) as run:
                rate = run.finish(pool, Observer()).metrics["updates_per_second"]
            added.append(WORKERS / rate / mean(pool.run_all([job] * WORKERS)) - 1)
    return f"messages, Ray, the server and waiting add {median(added):.0%} ({min(added):.0%} to {max(added):.0%})"


def stacking(workload: Workload, device: str) -> str:
    settings, turns = TrainingSettings(batch_size=workload.batch_size), [inputs_of(workload, i) for i in range(_STACK)]
    compiled = Trainer(task_of(workload), settings)
    portable = Trainer(task_of(workload), settings, kernels=Kernels(torch.device(device)))
    start = compiled.model.weights.clone()
    seconds = median_seconds(
        {
            "compiled": partial(compiled.update_all, start, turns),
            "one at a time": lambda: [portable.update(start, *turn) for turn in turns],
            "stacked": partial(portable.update_all, start, turns),
        }
    )
    ratios = (f"{name} {seconds[name] / seconds['compiled']:.2f}x" for name in ("one at a time", "stacked"))
    return f"torch's kernels on {device}, over the time of the compiled ones: {', '.join(ratios)}"


if __name__ == "__main__":
    with open_pool(WORKERS) as workers:
        for each, rounds in ((PHONE, 5), (PAPER, 3), (COHORT, 2)):
            # In a worker, for its allocator settings.
            print(f"{each.name}:", *workers.run_all([partial(shares, each, updates=rounds * each.cohort // 2)]))
            print(f"{each.name}:", beside_training(replace(each, rounds=rounds), workers))
    print("phone:", stacking(PHONE, "cuda" if torch.cuda.is_available() else "cpu"))
