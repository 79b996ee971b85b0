"""The noise that is measured in real updates is the noise that was accounted."""

import math

import pytest
import torch

from fedmeta.privacy.calibration import Workload, calibrate_client
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian, Sampling
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from fedmeta.training.update_noise import update_deviation
from tests.privacy.plans import noise, privacy
from tests.privacy.reference import assert_deviation, assert_uncorrelated
from tests.training.participation import streams, trainer, update_of
from tests.training.reference import PATHS, as_records, assert_same_vector, language_task, random_batch, random_weights

# Enough parameters that one update shows an error of 5% in its deviation.
TASK = language_task(vocabulary=1000, embedding=12, hidden=12)
START = random_weights(TASK)
BUDGET = {"epsilon": 2.0, "delta": 1e-5, "clip": 0.3}


def records(count):
    return as_records(random_batch(TASK, count))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("count", [0, 1, 10])
def test_every_step_adds_the_accounted_noise_though_many_batches_are_empty(count, path):
    calibration = calibrate_client(privacy(task_global=BUDGET), Workload(9, 2, participations=2), nominal_records=20)
    event = calibration.task_global_event(2)
    assert (event.sample_rate, event.compositions) == (0.1, 18)
    update = trainer(TASK, learning_rate=0.01, path=path).update(START, records(count), calibration, streams()).flat
    assert_deviation(update, 0.01 * math.sqrt(9) * event.noise_multiplier * 0.3 / 2)


@pytest.mark.parametrize("release", ["last", "average"])
def test_the_plan_tells_the_deviation_of_an_update(release):
    settings = TrainingSettings(learning_rate=0.3, release=release)
    calibration = Calibration(3, SampledGaussian(0.5, 4, 0.2, 1.5))
    update = Trainer(TASK, settings).update(START, records(0), calibration, streams()).flat
    assert_deviation(update, update_deviation(settings, calibration))


def test_local_noise_is_added_once_for_twice_the_clip():
    calibration = calibrate_client(privacy(local=BUDGET), Workload(3, 4, participations=2), nominal_records=8)
    update = trainer(TASK).update(START, records(8), calibration, streams()).flat
    assert_deviation(update, calibration.local_event(2).noise_multiplier * 2 * 0.3)


def test_task_global_and_local_noise_are_independent():
    batches, local = SampledGaussian(1.0, 1, 1.0, 3.0), LocalGaussian(1000.0, 0.002)
    assert_deviation(update_of(TASK, START, records(0), batches, local=local), math.hypot(3, 4))


@pytest.mark.parametrize("release", ["last", "average"])
def test_the_whole_update_is_clipped_before_its_local_noise(release):
    def update(count, local):
        return update_of(TASK, START, records(count), Sampling(1.0, 1), steps=2, local=local, release=release)

    raw, local = update(5, None), LocalGaussian(0.1, 1e-5)
    assert raw.norm() > 0.2
    assert_same_vector(update(5, local) - update(0, local), 0.1 * raw / raw.norm(), tolerance=1e-3)


def test_under_local_privacy_a_client_that_diverges_looks_like_one_without_records():
    start, local = START * 1e38, LocalGaussian(0.3, 1.0)
    assert not update_of(TASK, start, records(5), Sampling(1.0, 1)).isfinite().all()
    diverged, empty = (update_of(TASK, start, records(count), Sampling(1.0, 1), local=local) for count in (5, 0))
    assert torch.equal(diverged, empty)
    assert_deviation(diverged, 2 * 0.3)


@pytest.mark.parametrize("count", [0, 2])
def test_neighbouring_clients_differ_by_one_clipped_record_and_nothing_else(count):
    calibration = calibrate_client(privacy(task_global=noise(0.01)), Workload(1, 16, 1), nominal_records=8)
    smaller, larger = (
        trainer(TASK).update(START, records(3)[:size], calibration, streams()).flat for size in (count, count + 1)
    )
    # The grid moves each weight by a sixteenth of the deviation at most.
    assert 0 < (larger - smaller).norm() <= 1.02 / 8


@pytest.mark.parametrize("count", [0, 1, 100_000])
def test_an_update_has_one_shape_whatever_the_number_of_records(count):
    update = update_of(TASK, START, records(count), SampledGaussian(0.001, 16, 1.0, 1.0))
    assert (update.shape, update.dtype) == (START.shape, torch.float32)
    assert_deviation(update, 1 / 16)


def test_two_clients_in_two_rounds_with_one_seed_get_four_unrelated_noise_vectors():
    client = trainer(TASK)
    calibration = calibrate_client(privacy(task_global=noise(1.0)), Workload(1, 4, 2), nominal_records=8)
    labels = [(round_, name) for round_ in (1, 2) for name in ("ann", "bob")]
    assert_uncorrelated(
        *(client.update(START, records(0), calibration, streams(*each)).flat.numpy() for each in labels)
    )


def test_plain_sgd_in_the_noises_pass_equals_an_optimizer_that_steps_afterwards():
    def update(**options):
        client = Trainer(TASK, TrainingSettings(learning_rate=0.3, optimizer_options=options))
        return client.update(START, records(6), Calibration(3, SampledGaussian(0.5, 3, 0.5, 0.01)), streams()).flat

    assert_same_vector(update(), update(momentum=0.0), tolerance=1e-3)
