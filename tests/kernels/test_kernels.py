"""The compiled kernels at sizes around the edges of their strips, tiles and blocks, against float64."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmeta.kernels import record_tiles
from fedmeta.kernels.compiled import Halved
from fedmeta.kernels.devices import CPU
from fedmeta.kernels.lanes import WIDTH
from fedmeta.kernels.tiles import COLUMNS

sizes = st.sampled_from([1, 2, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 48, 49, 65, 255, 256, 257])
lengths = st.sampled_from([1, 2, 3, 7, 10, 16, 17, 31, 32, 33, 35, 65, 97, 128])
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
in_both_precisions = pytest.mark.parametrize("kernels", [CPU, Halved()], ids=["float32", "bfloat16"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(kernels, values):
    """In float64. torch would round a tie to even, and the kernels round it away from zero."""
    nudged = torch.tensor(values).view(torch.int32).bitwise_or(1).view(torch.float32)
    return values.astype(np.float64) if kernels is CPU else nudged.bfloat16().double().numpy()


def fenced(values):
    """A copy in the middle of a larger array, which shows a write past either end."""
    whole = np.full(values.size + 128, 7, np.float32)
    whole[64:-64] = values.ravel()
    return whole[64:-64].reshape(values.shape), lambda: (whole[:64] == 7).all() and (whole[-64:] == 7).all()


@in_both_precisions
@seeded
@given(records=sizes, positions=st.integers(1, 3), fan_in=sizes, fan_out=sizes)
@pytest.mark.slow
def test_the_three_products(kernels, records, positions, fan_in, fan_out):
    inputs, gradient = normal(records, positions, fan_in), normal(records, positions, fan_out) + 1
    weight, bias, factors = normal(fan_out, fan_in), normal(fan_out), normal(records).clip(min=0)
    wide_inputs, wide_gradient, wide_weight = (rounded(kernels, each) for each in (inputs, gradient, weight))
    np.testing.assert_allclose(kernels.affine(inputs, weight, bias), wide_inputs @ wide_weight.T + bias, atol=1e-3)
    np.testing.assert_allclose(
        kernels.input_gradient(kernels.kept(gradient), weight), wide_gradient @ wide_weight, atol=1e-3
    )

    (total, total_is_fenced), (bias_total, bias_is_fenced) = fenced(weight), fenced(bias)
    inputs[factors == 0], gradient[factors == 0] = np.nan, np.inf
    kernels.add_weight_gradient(total, bias_total, kernels.kept(gradient), inputs, factors)
    scaled = (wide_gradient * factors[:, None, None]).reshape(-1, fan_out)
    np.testing.assert_allclose(total, weight + scaled.T @ wide_inputs.reshape(-1, fan_in), atol=2e-3)
    np.testing.assert_allclose(bias_total, bias + scaled.sum(0), atol=2e-3)
    assert total_is_fenced()
    assert bias_is_fenced()


@in_both_precisions
@seeded
@given(records=sizes, fan_in=sizes, fan_out=sizes)
def test_a_row_has_the_same_bits_alone_and_in_any_place_of_a_batch(kernels, records, fan_in, fan_out):
    inputs, gradient, weight = normal(records, 1, fan_in), normal(records, 1, fan_out), normal(fan_out, fan_in)
    for product, left in (
        (lambda x: kernels.affine(x, weight, None), inputs),
        (lambda g: kernels.input_gradient(kernels.kept(g), weight), gradient),
    ):
        assert np.array_equal(product(left)[-7:], np.concatenate([product(row[None]) for row in left[-7:]]))


@seeded
@given(words=sizes, scale=st.sampled_from([0.0, 1.0, 30.0, 1e30]))
def test_cross_entropy_and_its_gradient(words, scale):
    logits, targets = normal(3, 4, words) * np.float32(scale), np.arange(12).reshape(3, 4) % words
    targets[0, 1:], targets[1] = -1, -1
    wide = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    each = torch.nn.functional.cross_entropy(wide.mT, torch.tensor(targets), ignore_index=-1, reduction="none")
    expected = each.sum(1) / torch.tensor([1, 1, 4])
    expected.sum().backward()
    in_place, is_fenced = fenced(logits)
    np.testing.assert_allclose(CPU.cross_entropy(in_place, targets, in_place), expected.detach(), 1e-5, 1e-6)
    np.testing.assert_allclose(in_place, wide.grad, atol=1e-6)
    assert is_fenced()


@in_both_precisions
@seeded
@given(records=st.sampled_from([1, 3, 40]), words=sizes, fan_in=sizes)
def test_an_output_layers_gradient(kernels, records, words, fan_in):
    inputs, weight, bias = normal(records, 9, fan_in) / fan_in**0.5, normal(words, fan_in), normal(words)
    targets = np.arange(records * 9).reshape(records, 9) % words
    targets[0, 1:], targets[1:2] = -1, -1
    logits = torch.tensor(rounded(kernels, inputs) @ rounded(kernels, weight).T + bias, requires_grad=True)
    each = torch.nn.functional.cross_entropy(logits.mT, torch.tensor(targets), ignore_index=-1, reduction="none")
    (each.sum(1) / torch.tensor(targets >= 0).sum(1).clamp(min=1)).sum().backward()
    gradient = kernels.loss_gradient(inputs, weight, bias, targets)
    np.testing.assert_allclose(kernels.input_gradient(gradient, np.eye(words, dtype="f")), logits.grad, 2**-8, 1e-5)


@in_both_precisions
@seeded
@given(records=st.integers(1, 9), positions=lengths, fan_in=sizes, fan_out=sizes)
def test_the_products_of_long_records(kernels, records, positions, fan_in, fan_out):
    inputs, gradient = normal(records, positions, fan_in), normal(records, positions, fan_out) + 1
    total, bias_total, factors = np.zeros((fan_out, fan_in), "f"), np.zeros(fan_out, "f"), abs(normal(records))
    kernels.add_weight_gradient(total, bias_total, kernels.kept(gradient), inputs, factors)
    scaled = (rounded(kernels, gradient) * factors[:, None, None]).reshape(-1, fan_out)
    np.testing.assert_allclose(total, scaled.T @ rounded(kernels, inputs).reshape(-1, fan_in), atol=2e-3)
    np.testing.assert_allclose(bias_total, scaled.sum(0), atol=2e-3)


@in_both_precisions
@seeded
@given(records=st.integers(1, 35), positions=lengths, width=sizes)
def test_a_bound_has_the_same_bits_alone_and_among_records_of_nans(kernels, records, positions, width):
    def bounds(values):
        return kernels.bounds_by_grams(kernels.kept(values), [values], biases=1)

    alone, batch = normal(1, positions, width), np.full((records, positions, width), np.nan, np.float32)
    batch[records // 2] = alone
    assert bounds(batch)[records // 2] == bounds(alone)[0]


@in_both_precisions
@seeded
@given(positions=lengths, width=sizes)
def test_a_bound_from_gram_matrices_is_just_above_the_squared_norm(kernels, positions, width):
    gradient, inputs = normal(3, positions, width + 1), normal(3, positions, width)
    formed = rounded(kernels, gradient).mT @ np.dstack([rounded(kernels, inputs)] * 2 + [np.ones((3, positions, 2))])
    ratios = kernels.bounds_by_grams(kernels.kept(gradient), [inputs, inputs], biases=2) / np.square(formed).sum((1, 2))
    assert (ratios >= 1).all()
    assert (ratios < 1.002 + positions * 2e-4).all()


@seeded
@given(count=st.integers(0, 20), width=sizes)
def test_taking_rows_moves_those_alone(count, width):
    before, rows = normal(40, width), 39 - 2 * np.arange(count)
    table, is_fenced = fenced(before)
    assert np.array_equal(CPU.take_rows(table, rows), before[rows])
    before[rows] = 0
    assert np.array_equal(table, before)
    assert is_fenced()


def test_every_nan_stays_one_in_bfloat16():
    payloads = np.concatenate([np.arange(1, 2**23, 4099), [2**15, 2**23 - 2**15, 2**23 - 1]])
    nans = np.concatenate([0x7F800000 + payloads, 0xFF800000 + payloads]).astype(np.uint32).view(np.float32)
    assert torch.from_numpy(Halved().kept(nans[None, None])).view(torch.bfloat16).isnan().sum() == len(nans)


def test_what_would_overrun_an_array_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        CPU.affine(normal(1, 1, 3), normal(2, 4), None)
    with pytest.raises(IndexError):
        CPU.cross_entropy(normal(1, 1, 3), np.array([[3]]), normal(1, 1, 3))
    with pytest.raises(IndexError):
        Halved().loss_gradient(normal(1, 1, 4), normal(3, 4), None, np.array([[3]]))
    with pytest.raises(ValueError, match="do not fit"):
        Halved().loss_gradient(normal(2, 1, 4), normal(3, 4), None, np.array([[0]]))
    for token in (-1, 2):
        with pytest.raises(IndexError):
            CPU.look_up(normal(2, 4), np.array([[token]]))
        with pytest.raises(IndexError):
            CPU.take_rows(normal(2, 4), np.array([token]))


@in_both_precisions
@seeded
@given(records=st.integers(2, 9), positions=lengths.filter(lambda each: each > 1), fan_in=sizes, fan_out=sizes)
def test_positions_that_cancel_leave_the_other_records_bits_alone(kernels, records, positions, fan_in, fan_out):
    inputs, gradient = normal(records, positions, fan_in), normal(records, positions, fan_out) + 1

    def summed(factor):
        total, factors = np.zeros((fan_out, fan_in), np.float32), np.ones(records, np.float32)
        factors[1] = factor
        kernels.add_weight_gradient(
            total, bias_total := np.zeros(fan_out, "f"), kernels.kept(gradient), inputs, factors
        )
        return np.column_stack([total, bias_total])

    inputs[1], gradient[1] = 1, 0
    gradient[1, 0], gradient[1, -1] = 2.0**40, -(2.0**40)
    assert np.array_equal(summed(1), summed(0))


@pytest.mark.parametrize("totals_fit", [True, False], ids=["in registers", "through memory"])
def test_either_processors_tile_sums_each_record_apart(monkeypatch, totals_fit):
    monkeypatch.setattr(record_tiles, "_TOTALS_FIT", totals_fit)

    @numba.njit
    def multiply(out, left, strip, positions, factors):
        record_tiles.multiply_tile_by_record(out, (0, 0), left, strip, positions, factors, (0, 0))

    out, factors = np.empty((record_tiles.ROWS_BY_RECORD, COLUMNS), np.float32), abs(normal(5))
    for positions in (1, 2, 3, 10):
        left, strip = normal(len(out), 5, positions), normal(5, positions, COLUMNS)
        left[:, 1] = 0
        expected = np.einsum("irt,rtj,r->ij", left, strip, factors, dtype=np.float64)
        if positions > 1:
            left[:, 1, 0], left[:, 1, -1], strip[1] = 2.0**40, -(2.0**40), 1
        multiply(out, left.reshape(len(out), -1), strip.reshape(-1, COLUMNS), positions, factors)
        np.testing.assert_allclose(out, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(WIDTH == 16, reason="this processor has the narrow tiles anyway")
def test_the_products_with_the_tiles_of_a_narrower_processor(tmp_path):
    narrow = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-p", "no:cacheprovider", "-k", "products or bits"]
    result = subprocess.run(command, env=os.environ | narrow, capture_output=True, text=True)
    assert "10 passed, 1 skipped" in result.stdout, result.stdout
