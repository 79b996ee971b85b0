"""The LSTM computes a short record with fewer slots, and no record may notice what else is in its batch."""

import pytest
import torch

from fedmeta.privacy.mechanisms import SampledGaussian, Sampling
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from tests.training.participation import update_of
from tests.training.reference import as_records, assert_same_vector, language_task, random_batch, random_weights

CLIPPED = SampledGaussian(rate=1.0, divisor=1, clip=1.0, noise_multiplier=0.0)


def uneven_records(task, counts):
    batch = random_batch(task, len(counts), slots=max(counts))
    batch.present[:] = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    return as_records(batch)


@pytest.mark.parametrize("batches", [CLIPPED, Sampling(1.0, 1)])
def test_records_of_every_length_give_the_sum_of_a_loop(batches):
    task = language_task(window=3)
    records, start = uneven_records(task, [5, 0, 1, 3, 9, 2, 6, 1, 4]), random_weights(task)
    fast, loop = (update_of(task, start, records, batches, windows=6, path=path) for path in ("fast", "loop"))
    assert_same_vector(fast, loop)


@pytest.mark.parametrize("added", [1, 2, 4])
def test_with_chaotic_weights_a_new_record_of_any_length_adds_its_own_term_alone(added):
    task = language_task(embedding=32, hidden=65, window=30)
    records, start = uneven_records(task, [1, 2, 1, 3, 1, 2, added]), random_weights(task, scale=2.0)
    unflatten(start, FlatModel(seeded_model(task, 0)).layout)["embedding.weight"].mul_(0.01)
    both, others, own = (
        update_of(task, start, each, CLIPPED, windows=4) for each in (records, records[:6], records[6:])
    )
    assert (both - others - own).norm() < 1e-3
