import math

import numpy as np
import pytest
import torch
from torch import nn

from fedmeta.data.records import Records
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian, Sampling
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.training.batches import records_per_piece
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.training.participation import streams, trainer, update_of
from tests.training.reference import (
    PATHS,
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


def noiseless(clip):
    return SampledGaussian(rate=1.0, divisor=7, clip=clip, noise_multiplier=0.0)


def loop_changes(batch, clip, steps, learning_rate=1.0):
    """Each iterate of clipped gradient descent, less the start. The divisor is not the number of records."""
    iterates = [START.double()]
    for _ in range(steps):
        iterates.append(iterates[-1] - learning_rate * loop_sum(TASK, iterates[-1], batch, clip) / 7)
    return torch.stack(iterates[1:]) - START


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("release", ["last", "average"])
def test_an_update_leads_to_the_last_or_the_average_iterate(release, path):
    batch = random_batch(TASK, 4, slots=2)
    settings = {"learning_rate": 2.0, "windows": 2, "release": release, "path": path}
    update = update_of(TASK, START, as_records(batch), noiseless(0.5), steps=3, **settings)
    changes = loop_changes(batch, 0.5, steps=3, learning_rate=2.0)
    assert_same_vector(update, changes[-1] if release == "last" else changes.mean(0))


def test_without_task_global_privacy_the_same_steps_are_not_clipped():
    batch = random_batch(TASK, 4)
    update = update_of(TASK, START, as_records(batch), Sampling(1.0, 7), steps=3)
    assert_same_vector(update, loop_changes(batch, math.inf, steps=3)[-1])


def test_a_record_of_forty_windows_moves_the_update_by_one_clip():
    records = as_records(random_batch(TASK, 1, slots=40))
    update = update_of(TASK, START, records, noiseless(0.01), windows=8, learning_rate=700.0)
    assert float(update.norm()) == pytest.approx(700 * 0.01 / 7, rel=1e-3)


@pytest.mark.parametrize(
    ("batches", "clip", "path"),
    [(noiseless(0.5), 0.5, "fast"), (noiseless(0.5), 0.5, "opacus"), (Sampling(1.0, 7), math.inf, "fast")],
)
def test_a_large_batch_is_summed_in_pieces(batches, clip, path):
    class Bulky(NextWordTask):
        def values_per_window(self):
            return 1_000_000

    task, batch = language_task(Bulky), random_batch(TASK, 19)
    assert records_per_piece(task, 1) < batch.size
    update = update_of(task, START, as_records(batch), batches, path=path)
    assert_same_vector(update, loop_changes(batch, clip, steps=1)[-1])


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("release", ["last", "average"])
@pytest.mark.parametrize("earlier_start", [START * 2, START * math.nan], ids=["sound", "diverged"])
def test_nothing_of_one_client_carries_to_the_next(earlier_start, release, path):
    calibration = Calibration(3, SampledGaussian(0.5, 3, 0.5, 0.1), LocalGaussian(10.0, 0.01))
    ann, bob = (as_records(random_batch(TASK, 6, seed=seed)) for seed in (1, 2))
    warm, cold = (trainer(TASK, release=release, path=path) for _ in range(2))
    warm.update(earlier_start, ann, calibration, streams("ann"))
    first, second = (each.update(START, bob, calibration, streams("bob")).flat for each in (warm, cold))
    assert torch.equal(first, second)


def test_later_participations_change_neither_the_start_nor_an_earlier_update():
    client, start, calibration = trainer(TASK), START.clone(), Calibration(1, noiseless(0.5))
    update = client.update(start, as_records(random_batch(TASK, 3, seed=1)), calibration, streams()).flat
    kept = update.clone()
    client.update(start, as_records(random_batch(TASK, 3, seed=2)), calibration, streams())
    assert torch.equal(update, kept)
    assert torch.equal(start, START)


@pytest.mark.parametrize("rows", [None, 1])
def test_rounding_in_a_large_batch_does_not_add_to_what_one_record_moves(rows):
    # In one float32 sum, the small terms would round up without the first record, and down or not at all with it.
    class Lookups(ChosenGradients):
        def losses(self, model, batch):
            return (model(torch.zeros(batch.size, dtype=torch.int64))[:, 0] * batch.windows[:, 0, 0]) * batch.present[
                :, 0
            ]

        def lookups(self, batch):
            return {"weight": torch.zeros(batch.size, 1, dtype=torch.int64)}

    terms = np.array([1] * 8192 + [0.6 / 1024, -0.4 / 1024] * 4096, np.float32)[:, None]
    client = Trainer(Lookups(lambda: nn.Embedding(2, 1), 1), TrainingSettings(embedding_rows=rows))
    calibration = Calibration(1, SampledGaussian(rate=1.0, divisor=1, clip=2.0, noise_multiplier=0.0))
    with_first, without = (
        client.update(torch.zeros(2), Records.from_counts(each, [1] * len(each)), calibration, streams()).flat[0]
        for each in (terms, terms[1:])
    )
    assert float(-with_first) == pytest.approx(8192.8, abs=0.01)
    assert float(without - with_first) == pytest.approx(1, abs=0.01)
