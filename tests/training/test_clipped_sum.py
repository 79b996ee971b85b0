import pytest
import torch
from torch import nn

from tests.training.reference import (
    ALL_SUMS,
    PADDING,
    ChosenGradients,
    assert_same_vector,
    clipped_sum,
    full_batch,
    language_task,
    loop_gradients,
    loop_sum,
    random_batch,
    random_weights,
)

pytestmark = pytest.mark.parametrize("path", ALL_SUMS)


def assert_equals_the_loop(task, batch, path):
    weights = random_weights(task)
    norms = loop_gradients(task, weights, batch).norm(dim=1)
    # Every record clipped, some of them, and none.
    for clip in (1e-3, float(norms.mean()), 1e3):
        assert_same_vector(clipped_sum(task, weights, batch, clip, path), loop_sum(task, weights, batch, clip))


@pytest.mark.parametrize(
    ("shape", "records", "slots"),
    [
        pytest.param({"window": 4}, 1, 1, id="one record"),
        pytest.param({"window": 1}, 5, 1, id="one position"),
        pytest.param({"window": 4, "layers": 3, "embedding": 7}, 11, 1, id="several layers"),
        pytest.param({"window": 2}, 5, 3, id="several windows"),
        pytest.param({"window": 20}, 3, 1, id="norms from Gram matrices in one layer and formed in another"),
        pytest.param({"window": 30}, 3, 2, id="long windows"),
        pytest.param({"window": 7, "vocabulary": 530, "embedding": 41, "hidden": 70}, 39, 1, id="several strips deep"),
        pytest.param({"window": 5}, 5, 1, id="as many records as positions"),
        pytest.param({"window": 8}, 8, 1, id="as many records as positions, in a whole block"),
        pytest.param({"window": 4, "vocabulary": 3, "unknown_id": 1}, 9, 1, id="unknown words"),
    ],
)
@pytest.mark.slow
def test_the_clipped_sum_equals_a_loop(shape, records, slots, path):
    task = language_task(**shape)
    assert_equals_the_loop(task, random_batch(task, records, slots), path)


def test_a_token_repeated_within_and_across_records(path):
    batch = full_batch([[[5, 5, 5, 5, 5], [5, 2, 5, 2, 5]], [[22, 5, 0, 5, 22], [0, 0, 22, 22, 0]]])
    assert_equals_the_loop(language_task(window=4), batch, path)


def test_padding_and_empty_slots_change_nothing(path):
    task = language_task(window=4)
    batch = random_batch(task, 4, slots=3)
    batch.windows[0, 0, 2:] = PADDING
    batch.windows[1, 2, 4:] = PADDING
    batch.present[0, 1:] = batch.present[2, 2:] = batch.present[3] = False
    assert_equals_the_loop(task, batch, path)


def test_records_without_a_known_word_have_a_zero_gradient(path):
    task = language_task(window=2, unknown_id=1)
    batch = full_batch([[[3, 4, 5]], [[3, PADDING, PADDING]], [[3, 1, 1]]])
    batch.present[0] = False
    assert not clipped_sum(task, random_weights(task), batch, 1.0, path).any()


def test_two_tensors_each_at_the_clip_are_clipped_by_their_joint_norm(path):
    task = ChosenGradients(lambda: nn.Linear(1, 1), inputs=1)
    total = clipped_sum(task, torch.zeros(2), full_batch([[[1.0, 3.0]]]), 3.0, path)
    assert total.tolist() == pytest.approx([3 / 2**0.5] * 2, rel=1e-5)


def test_a_records_windows_are_clipped_together(path):
    task = ChosenGradients(lambda: nn.Linear(1, 1, bias=False), inputs=1)
    total = clipped_sum(task, torch.zeros(1), full_batch([[[1.0, 3.0]] * 40]), 3.0, path)
    assert total.item() == pytest.approx(3, rel=1e-4)
