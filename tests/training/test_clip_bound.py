"""A server chooses the weights, so one record must move the sum by at most the clip whatever they are."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from tests.training.reference import (
    ALL_SUMS,
    ChosenGradients,
    assert_same_vector,
    clipped_sum,
    full_batch,
    language_task,
    loop_sum,
    random_batch,
    random_weights,
    select,
)

pytestmark = pytest.mark.parametrize("path", [*ALL_SUMS, "bfloat16"])
WIDTH = 16
LINEAR = ChosenGradients(lambda: nn.Linear(WIDTH, WIDTH, bias=False), inputs=WIDTH)
# Few positions take their norm from Gram matrices, and many from the formed gradient.
both_norm_methods = pytest.mark.parametrize("positions", [2, 20])


def tensors_of(task, weights):
    return unflatten(weights, FlatModel(seeded_model(task, 0)).layout)


def linear_norm(inputs, gradients, clip, path):
    batch = full_batch(torch.cat([inputs, gradients], dim=1)[None])
    return clipped_sum(LINEAR, torch.zeros(WIDTH**2), batch, clip, path).norm()


@both_norm_methods
@pytest.mark.parametrize("remainder", [1e-7, 1e-5, 1e-4, 1e-3])
def test_the_bound_holds_when_positions_nearly_cancel(remainder, positions, path):
    for seed in range(10):
        generator = torch.Generator().manual_seed(seed)
        inputs, gradients, rest = 1e4 * torch.randn(3, positions // 2, WIDTH, generator=generator)
        opposed = torch.cat([gradients, remainder * rest - gradients])
        assert linear_norm(inputs.repeat(2, 1), opposed, 1.0, path) <= 1


@both_norm_methods
@pytest.mark.parametrize(
    ("of_inputs", "of_gradients"),
    [(1e-24, 1e18), (1e18, 1e-24), (1e-22, 1e18), (1e30, 1e-30), (1e-30, 1e30), (1e18, 1e18), (1e25, 1e25)],
)
def test_the_bound_holds_when_squares_underflow_or_overflow(of_inputs, of_gradients, positions, path):
    inputs, gradients = torch.randn(2, positions, WIDTH, generator=torch.Generator().manual_seed(0))
    assert linear_norm(inputs * of_inputs, gradients * of_gradients, 1e-9, path) <= 1e-9


@both_norm_methods
def test_the_bound_holds_when_positions_cancel_only_until_they_are_rounded(positions, path):
    inputs, gradients = torch.ones(2, positions, WIDTH)
    inputs[::2], gradients[1::2] = 1 + 2**-8 + 2**-12, -1
    gradients[::2] /= inputs[0]
    assert linear_norm(1e4 * inputs, 1e4 * gradients, 1.0, path) <= 1


@both_norm_methods
def test_the_bound_holds_when_only_the_sum_of_positions_overflows(positions, path):
    values = torch.zeros(positions, WIDTH)
    values[:, 0] = 1.8e19
    assert linear_norm(values, values, 1e9, path) <= 1e9


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    exponents=st.lists(st.integers(-2, 2) | st.integers(-44, 38), min_size=7, max_size=7),
    tokens=st.lists(st.integers(0, 3), min_size=2, max_size=24),
    clip=st.sampled_from([1e-9, 1e-3, 1.0, 1e9]),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow
def test_one_record_is_within_the_clip_for_any_weights(path, exponents, tokens, clip, seed):
    task = language_task(window=len(tokens) - 1)
    weights = random_weights(task, seed=seed)
    for tensor, exponent in zip(tensors_of(task, weights).values(), exponents, strict=True):
        tensor *= 10.0**exponent
    assert clipped_sum(task, weights, full_batch([[tokens]]), clip, path).norm() <= clip


@pytest.mark.parametrize("window", [3, 20])
def test_a_record_that_reads_a_nan_adds_zero_and_leaves_the_others_alone(window, path):
    task = language_task(window=window)
    weights, batch = random_weights(task), random_batch(task, 5)
    batch.windows.clamp_(max=20)
    batch.windows[2, 0, 1] = 21
    expected = loop_sum(task, weights, select(batch, [0, 1, 3, 4]), 0.1)
    tensors_of(task, weights)["embedding.weight"][21] = math.nan
    assert_same_vector(clipped_sum(task, weights, batch, 0.1, path), expected, 1e-2 if path == "bfloat16" else 5e-4)


@both_norm_methods
@pytest.mark.parametrize("column", [0, WIDTH], ids=["input", "gradient"])
def test_an_infinite_record_adds_zero_and_leaves_the_others_alone(column, positions, path):
    batch = full_batch(torch.randn(3, positions, 2 * WIDTH, generator=torch.Generator().manual_seed(0)))
    batch.windows[1, 0, column] = math.inf
    weights = random_weights(LINEAR)
    expected = clipped_sum(LINEAR, weights, select(batch, [0, 2]), 1.0, path)
    assert_same_vector(clipped_sum(LINEAR, weights, batch, 1.0, path), expected)


@pytest.mark.parametrize(("hidden", "records"), [(64, 1), (64, 3), (64, 8), (65, 10), (65, 15), (65, 16), (33, 40)])
@pytest.mark.slow
def test_chaotic_weights_do_not_let_one_record_move_the_others(hidden, records, path):
    if path == "portable":
        pytest.skip("its batches have one size, which test_devices.py covers")
    task = language_task(embedding=32, hidden=hidden, window=30)
    weights, batch = random_weights(task, scale=2.0), random_batch(task, records + 1)
    tensors_of(task, weights)["embedding.weight"].mul_(0.01)
    batch.present[-1] = False
    without = clipped_sum(task, weights, select(batch, slice(records)), 1.0, path)
    assert_same_vector(clipped_sum(task, weights, batch, 1.0, path), without, tolerance=1e-5)


@pytest.mark.parametrize(("fan_in", "fan_out", "positions"), [(3, 5, 10), (9, 7, 20), (WIDTH, WIDTH, 2)])
def test_records_whose_positions_cancel_do_not_round_the_others_away(fan_in, fan_out, positions, path):
    task = ChosenGradients(lambda: nn.Linear(fan_in, fan_out), inputs=fan_in)
    weights, generator = random_weights(task), torch.Generator().manual_seed(0)
    inputs = torch.randn(64, 1, fan_in, generator=generator).expand(-1, positions, -1)
    half = 1e8 * torch.randn(64, positions // 2, fan_out, generator=generator)
    batch = full_batch(torch.cat([inputs, torch.cat([half, -half], dim=1)], dim=2))
    batch.windows[0] = 100 * torch.randn(positions, fan_in + fan_out, generator=generator)
    whole, first, rest = (
        clipped_sum(task, weights, select(batch, part), 1.0, path) for part in (slice(None), slice(1), slice(1, None))
    )
    assert (whole - rest - first).norm() < 1e-3
