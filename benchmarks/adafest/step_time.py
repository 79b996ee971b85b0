"""The time of one step with a table of a million rows and a small output."""

import time
from collections.abc import Callable

import numpy as np

from fedmeta.data.records import Records
from fedmeta.kernels.compiling import Integers
from fedmeta.models.settings import ModelSettings
from fedmeta.privacy.calibration import Workload, calibrate_client
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.privacy.settings import AdaFestSettings, PrivacySettings
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import Batch
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer

ROWS, RECORDS, BATCH_SIZE, STEPS, WINDOW = 1_000_000, 1024, 64, 30, 10
TURNS = 3
MODEL = ModelSettings(embedding=64, hidden=32, predicted_words=200)


def step_timer(optimizer: str, adafest: AdaFestSettings | None) -> Callable[[], list[float]]:
    """Each call runs a participation, and gives the times from one step's forward pass to the next's."""
    times: list[float] = []

    class TimedTask(NextWordTask):
        def tokens_and_targets(self, batch: Batch) -> tuple[Integers, Integers]:
            times.append(time.perf_counter())
            return super().tokens_and_targets(batch)

    words = np.exp(np.random.default_rng(0).uniform(0, np.log(ROWS), (RECORDS, WINDOW + 1)))  # Zipf's law
    records = Records.from_counts(words.astype(np.int32), [1] * RECORDS)
    calibration = calibrate_client(PrivacySettings(), Workload(STEPS, BATCH_SIZE, 1, adafest=adafest), RECORDS)
    task = TimedTask(model=MODEL, vocabulary=ROWS, window=WINDOW)
    trainer = Trainer(task, TrainingSettings(optimizer=optimizer, learning_rate=0.01, adafest=adafest))
    start = trainer.model.weights.clone()

    def participate() -> list[float]:
        times.clear()
        trainer.update(start, records, calibration, SecretKeys().stream)
        if len(times) != STEPS:  # A batch is one piece.
            raise RuntimeError(f"{STEPS} steps made {len(times)} passes")
        return np.diff(times).tolist()

    return participate


def seconds_a_step(optimizer: str) -> tuple[float, float]:
    """Dense and with AdaFEST. They take turns, so that a drift in the machine's speed reaches both."""
    timers = step_timer(optimizer, None), step_timer(optimizer, AdaFestSettings())
    dense, sparse = np.median([[timer() for timer in timers] for _ in range(TURNS)], axis=(0, 2))
    return dense, sparse


def compare_steps() -> bool:
    ratios = []
    for optimizer in ("sgd", "signsgd"):
        dense, sparse = seconds_a_step(optimizer)
        ratios.append(dense / sparse)
        print(f"{optimizer}: dense {dense * 1e3:.1f} ms, AdaFEST {sparse * 1e3:.1f} ms, {ratios[-1]:.0f} times faster")
    return min(ratios) >= 20
