"""A site's time is visible, so its work must not depend on its records, and a full step must keep the clip bound."""

import numpy as np
import pytest
import torch
from torch import nn

from fedmeta.data.records import Records
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian, Sampling
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.training.participation import streams, trainer
from tests.training.reference import (
    ChosenGradients,
    as_records,
    assert_same_vector,
    language_task,
    loop_sum,
    random_batch,
    random_weights,
)

TASK = language_task()
START = random_weights(TASK)
NOISELESS = Calibration(1, SampledGaussian(rate=1.0, divisor=5, clip=1.0, noise_multiplier=0.0)).with_fixed_work()


@pytest.mark.parametrize(
    ("changes", "calibration"),
    [
        ({}, Calibration(2, SampledGaussian(0.5, 20, 0.5, 1.0))),
        ({"adafest": {}}, Calibration(2, SparseGaussian(0.5, 20, 0.5, 1.0, 1.0, 1.0, 1.0))),
        ({}, Calibration(2, Sampling(0.5, 20), LocalGaussian(0.5, 1.0))),
    ],
    ids=["task-global", "adafest", "local"],
)
def test_the_same_shapes_are_computed_for_any_number_and_length_of_records(monkeypatch, changes, calibration):
    shapes, compute = [], DirectSum._pass_both_ways
    monkeypatch.setattr(
        DirectSum, "_pass_both_ways", lambda *given: shapes.append(given[1].present.shape) or compute(*given)
    )
    client, work = Trainer(TASK, TrainingSettings(windows=4, **changes)), []
    for count, slots in ((0, 1), (1, 1), (40, 2), (5000, 6)):
        client.update(START, as_records(random_batch(TASK, count, slots)), calibration.with_fixed_work(), streams())
        work.append(shapes.copy())
        shapes.clear()

    assert work == [work[0]] * 4
    assert sum(records for records, _ in work[0]) == 2 * 8 * 20
    assert calibration.with_fixed_work().task_global_event(3) == calibration.task_global_event(3)


def test_a_client_of_the_nominal_size_keeps_fifteen_sixteenths_of_its_sum():
    batch = random_batch(TASK, 5)
    update = trainer(TASK).update(START, as_records(batch), NOISELESS, streams()).flat
    assert_same_vector(update, -15 / 16 * loop_sum(TASK, START, batch, 1.0) / 5)


@pytest.mark.parametrize("others", [0, 1, 20, 39, 40, 41, 60])
def test_a_record_against_all_others_moves_the_sum_by_at_most_the_clip(others):
    # At the capacity of 40 it displaces another, which without the taper would move the sum by two clips.
    client = trainer(ChosenGradients(lambda: nn.Linear(1, 1, bias=False), inputs=1))

    def sums(gradients):
        records = Records.from_counts(
            np.float32([[1, each] for each in gradients]).reshape(-1, 2), [1] * len(gradients)
        )
        return torch.cat([5 * client.update(torch.zeros(1), records, NOISELESS, streams(i)).flat for i in range(10)])

    moves = (sums([-9] * others + [9]) - sums([-9] * others)).abs()
    assert 0.98 < moves.max() <= 1 + 1e-5


def test_subnormal_numbers_are_flushed_during_fixed_work_alone():
    seen = []

    class Watching(ChosenGradients):
        def losses(self, model, batch):
            seen.append(float(torch.tensor(1e-30) * 1e-10))
            return super().losses(model, batch)

    client = trainer(Watching(lambda: nn.Linear(1, 1, bias=False), inputs=1))
    records = Records.from_counts(np.ones((1, 2), np.float32), [1])
    for calibration in (NOISELESS, Calibration(1, NOISELESS.batches)):
        client.update(torch.zeros(1), records, calibration, streams())
    assert seen[0] == 0 < seen[-1]
