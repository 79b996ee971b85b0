"""One record must not move a batch's sum by more than the accounted sensitivity, rounding included."""

import numpy as np
import pytest
import torch
from torch import nn

from fedmeta.data.records import Records
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import RECORDS_PER_FLOAT32_SUM, SampledGaussian
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.training.batches import draw_batches
from fedmeta.training.summation import stable_groups
from tests.training.participation import streams, trainer
from tests.training.reference import ChosenGradients, full_batch

SCALAR = ChosenGradients(lambda: nn.Linear(1, 1, bias=False), inputs=1)


def update(terms, batches, start=0.0, trial=0, learning_rate=1.0):
    records = Records.from_counts(np.stack([np.ones_like(terms), terms], 1, dtype=np.float32), [1] * len(terms))
    client = trainer(SCALAR, learning_rate=learning_rate)
    return client.update(torch.tensor([start]), records, Calibration(1, batches), streams(trial)).flat


@pytest.mark.parametrize("count", [120, 121, 240, 1000, 5000])
def test_one_more_record_changes_one_group(count):
    def groups(count):
        batch = full_batch(torch.arange(count)[:, None, None])
        return {tuple(each.windows.flatten().tolist()) for each in stable_groups(batch, SeededKeys(0).stream())}

    before, after = groups(count), groups(count + 1)
    assert sorted(record for group in after for record in group) == list(range(count + 1))
    assert max(map(len, after)) <= RECORDS_PER_FLOAT32_SUM
    assert len(before - after) == 1


def test_a_large_sum_meets_its_noise_before_it_is_rounded_to_float32():
    # The sum lies midway between two floats. Rounded first, it would need more than this noise to reach the other.
    batches, terms = SampledGaussian(1.0, 1, clip=2.0, noise_multiplier=1e-5), np.ones(2**14 + 1)
    terms[-1] = 2.0**-10
    assert len({float(update(terms, batches, trial=trial)) for trial in range(6)}) == 2


@pytest.mark.parametrize(("start", "rate"), [(0.0, 1.0), (0.123, 0.3), (0.0, 1e-37)])
def test_a_reply_does_not_show_whether_its_batch_was_summed_in_groups(start, rate):
    batches = SampledGaussian(1.0, 7, clip=2.0, noise_multiplier=0.3)
    for trial in range(20):
        small, large = (update(np.array([1.0] * 3 + [0] * blank), batches, start, trial, rate) for blank in (0, 200))
        assert small.numpy().tobytes() == large.numpy().tobytes()


def test_a_thinned_sample_keeps_its_order():
    records = Records.from_counts(np.arange(3000)[:, None], [1] * 3000)
    calibration = Calibration(1, SampledGaussian(1.0, 1, 1.0, 1.0), capacity=2048)
    (batch,) = draw_batches(records, calibration, 1, SeededKeys(0).stream())
    assert batch.size == 2048
    assert (batch.windows.flatten().diff() > 0).all()


def test_the_sensitivity_covers_the_worst_rounding_of_a_group():
    # Each later term is a little over half a step of the running sum, or under it, as the first record decides.
    terms = np.float32([1] * 64 + [1.01 * 2.0**-18, -0.49 * 2.0**-17] * 28)
    batches = SampledGaussian(1.0, 1, clip=1.00001, noise_multiplier=0.0)
    moved = float(update(terms[1:], batches) - update(terms, batches))
    assert batches.clip < moved <= batches.sensitivity
