"""When the LSTM's products are in bfloat16, and how little that changes."""

import math
import subprocess
import sys

import pytest
import torch

from fedmeta.kernels import compiled
from fedmeta.kernels.devices import CPU
from fedmeta.kernels.halves.amx import MAY_USE_AMX
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients import direct
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.whitening import Whitening, whitening_size
from tests.sharing.scenarios import SHARED
from tests.support import run_tiny, weights_of
from tests.training.reference import assert_same_vector, clipped_sum, loop_sum, random_batch, random_weights, select


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    """One with no instructions for pairs does the same arithmetic in two."""
    monkeypatch.setattr(compiled, "IS_QUICK", True)


def phone(precision=None, vocabulary=600, window=5, **model):
    return NextWordTask(model={"precision": precision, **model}, vocabulary=vocabulary, window=window)


@pytest.mark.parametrize(
    ("task", "is_rounded"),
    [
        (phone(), True),
        (phone("auto", layers=2, embedding=33, hidden=65, vocabulary=333), True),
        (phone("float32"), False),
        (phone(vocabulary=100), False),
        (phone(window=65), False),
    ],
)
def test_the_sum_is_the_loops_to_a_part_in_a_hundred_or_else_as_in_float32(task, is_rounded):
    weights, batch = random_weights(task, scale=0.1), random_batch(task, 5, slots=2)
    expected = loop_sum(task, weights, batch, 0.1)
    error = (clipped_sum(task, weights, batch, 0.1, "fast") - expected).norm() / expected.norm()
    assert 1e-3 < error < 1e-2 if is_rounded else error < 1e-3


@pytest.mark.parametrize("scale", [0.1, 2.0])
@pytest.mark.parametrize(
    ("task", "slots"), [(phone(), 1), (phone(window=21), 3), (phone(layers=3, embedding=33, hidden=65), 2)]
)
def test_the_compiled_step_has_the_bits_of_its_layers_in_turn(task, slots, scale, monkeypatch):
    weights, batch = random_weights(task, scale), random_batch(task, 29, slots)
    batch.present[3], batch.windows[5, 0, 2:] = False, -1
    weights[batch.windows[0, 0, 0] * task.model.embedding] = math.nan
    with monkeypatch.context() as patch:
        patch.delattr(direct, "add_clipped")
        whole = clipped_sum(task, weights, batch, 0.1, "fast")
    monkeypatch.setattr(direct, "spans_of", lambda *_: None)
    assert whole.any()
    assert whole.equal(clipped_sum(task, weights, batch, 0.1, "fast"))


@pytest.mark.slow
@pytest.mark.skipif(not MAY_USE_AMX, reason="there is no AMX to lose")
@pytest.mark.parametrize(
    ("first", "kernels"),
    [
        ("pass", "Halved"),
        ("os.environ['NUMBA_CPU_NAME'] = 'generic'", "Compiled"),
        # Linux withholds AMX if its registers would not fit on the stack for signals.
        ("CDLL(None).sigaltstack((c_size_t * 3)(addressof(stack := c_buffer(8192)), 0, 8192), None)", "Compiled"),
    ],
)
def test_float32_serves_where_amx_would_end_the_process(first, kernels):
    chosen = "from fedmeta.kernels.devices import CPU; print(type(CPU.in_bfloat16()).__name__)"
    program = f"import os; from ctypes import *; {first}; {chosen}"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == kernels


def test_a_record_uses_all_of_its_clip_and_no_more():
    task = phone()
    weights, batch = random_weights(task), random_batch(task, 20, slots=8)
    for record in range(batch.size):
        assert 0.999e-3 < clipped_sum(task, weights, select(batch, [record]), 1e-3, "fast").norm() <= 1e-3


def test_a_batch_is_the_sum_of_its_records_under_chaotic_weights():
    task = phone(window=15)
    weights, batch = random_weights(task, scale=2.0), random_batch(task, 37, slots=2)
    alone = sum(clipped_sum(task, weights, select(batch, [record]), 1.0, "fast") for record in range(batch.size))
    assert_same_vector(clipped_sum(task, weights, batch, 1.0, "fast"), alone, 1e-6)


@pytest.mark.slow
def test_a_run_keeps_its_guarantees_and_nearly_its_model(tmp_path):
    wide = SHARED | {"model.hidden": 128}
    rounded, exact = run_tiny(tmp_path / "a", wide), run_tiny(tmp_path / "b", wide | {"model.precision": "float32"})
    assert rounded.guarantees == exact.guarantees
    assert not torch.equal(weights_of(rounded.model), weights_of(exact.model))
    assert_same_vector(weights_of(rounded.model), weights_of(exact.model), 1e-2)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("bits", [0x7FFFFFFF, -1, 0x7FFF8000, 0x7F800001])
def test_no_kind_of_nan_counts_as_a_number(bits, precision):
    """Which of two NaNs survives a product depends on the row, and one more record moves the others' rows."""
    task = phone(precision, window=1)
    model = FlatModel(seeded_model(task, 0))
    unflatten(model.weights, model.layout)["embedding.weight"].view(torch.int32)[:, -1] = bits
    whitening = Whitening(torch.zeros(whitening_size(model.layout)), model.layout)
    whitening.maps(CPU)["lstm.weight_ih_l0"].matrix[-1, -1] = math.nan
    summer = DirectSum(model, task, CPU)
    summer.whiten(whitening)
    summer.accumulate(random_batch(task, 31), 1.0)
    assert not model.gradient.any()
