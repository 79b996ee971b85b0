"""`python -m benchmarks.speed.breakdown`: where a client's training spends its time, and what stacking gains."""

import cProfile
import pstats
from collections import Counter
from functools import partial

import torch

from benchmarks.speed.parts import median_seconds, task_of, turn_of
from benchmarks.speed.workloads import PAPER, PHONE, Workload
from fedmeta.kernels.portable import Portable
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer

_STACK = 10
_PARTS = {
    "products": ("kernels/products.py",),
    "recurrence": ("kernels/recurrence.py",),
    "softmax": ("kernels/softmax.py",),
    "norms": ("kernels/grams.py",),
    "noise and SGD": ("privacy/noise.py", "privacy/randomness.py", "update_into"),
}


def shares(workload: Workload, updates: int) -> str:
    trainer, profile = Trainer(task_of(workload), TrainingSettings()), cProfile.Profile()
    start, turns = trainer.model.weights.clone(), [turn_of(workload, seed) for seed in range(updates)]
    trainer.update(start, *turns[0])
    for turn in turns:
        profile.runcall(trainer.update, start, *turn)
    seconds: Counter[str] = Counter()
    for (file, _, function), (_, _, own, *_) in pstats.Stats(profile).stats.items():
        parts = (part for part, marks in _PARTS.items() if any(mark in file + function for mark in marks))
        seconds[next(parts, "copies and Python")] += own
    listed = ", ".join(f"{part} {own / seconds.total():.0%}" for part, own in seconds.most_common())
    return f"{seconds.total() / updates * 1e3:.0f} ms an update: {listed}"


def stacking(workload: Workload, device: str) -> str:
    settings, turns = TrainingSettings(batch_size=workload.batch_size), [turn_of(workload, i) for i in range(_STACK)]
    compiled = Trainer(task_of(workload), settings)
    portable = Trainer(task_of(workload), settings, kernels=Portable(torch.device(device)))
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
    print("phone:", shares(PHONE, updates=200))
    print("paper:", shares(PAPER, updates=15))
    print("phone:", stacking(PHONE, "cuda" if torch.cuda.is_available() else "cpu"))
