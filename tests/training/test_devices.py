"""The kernels for a GPU, and stacks of clients, against the CPU's compiled path."""

from contextlib import nullcontext

import pytest
import torch

from fedmeta.data.records import Records
from fedmeta.errors import InputError
from fedmeta.kernels import devices
from fedmeta.kernels.devices import kernels_for
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian, Sampling
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.training.participation import ClientInputs
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.stack import Stack
from fedmeta.training.trainer import Trainer
from tests.support import run_tiny, weights_of
from tests.training.participation import streams
from tests.training.reference import (
    PORTABLE,
    as_records,
    assert_same_vector,
    language_task,
    random_batch,
    random_weights,
    select,
)
from tests.training.second_memory import CUDA, SecondMemory

TASK = language_task(layers=2)
START = random_weights(TASK)
NOISED = SampledGaussian(0.6, 4, 0.5, 0.05)
CASES = {
    "sgd": ({}, NOISED, None),
    "adam, averaged": ({"optimizer": "adam", "learning_rate": 0.01, "release": "average"}, NOISED, None),
    "local": ({}, Sampling(0.6, 4), LocalGaussian(0.5, 0.01)),
    "adafest": ({"adafest": {}}, SparseGaussian(0.6, 4, 0.5, 0.05, 1.0, 1.0, 1.0), None),
}


@pytest.fixture
def gpu():
    """A real one where there is one."""
    return nullcontext() if torch.cuda.is_available() else SecondMemory()


def turns(batches, local, sizes=(5, 0, 40, 1)):
    calibration = Calibration(3, batches, local)
    return [
        ClientInputs(as_records(random_batch(TASK, size, slots=3, seed=size)), calibration, streams(size))
        for size in sizes
    ]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_gpu_gives_the_cpus_updates_and_noise_stacked_or_one_at_a_time(case, gpu):
    changes, batches, local = CASES[case]
    settings, clients = TrainingSettings(batch_size=4, windows=2, **changes), turns(batches, local)
    expected = [Trainer(TASK, settings).update(START, *turn) for turn in clients]
    with gpu:
        trainer = Trainer(TASK, settings, kernels=kernels_for("cuda"))
        assert trainer.model.weights.device.type == CUDA.type
        assert trainer.stacks == (case != "adafest")
        alone = [trainer.update(START, *turn) for turn in clients]
        stacked = trainer.update_all(START, clients[:2]) + trainer.update_all(START, clients)[2:]
        assert all(change.flat.is_cpu for change in alone + stacked)
    for wanted, one, of_stack in zip(expected, alone, stacked, strict=True):
        assert_same_vector(one.flat, wanted.flat, 2e-3)
        assert_same_vector(of_stack.flat, one.flat, 1e-3)


def test_the_stand_in_for_a_gpu_notices_a_tensor_in_the_wrong_place():
    with SecondMemory():
        there = torch.ones(2).to(CUDA) * 2
        with pytest.raises(AssertionError, match="mixes devices"):
            there + torch.ones(2)
        with pytest.raises(AssertionError, match="array"):
            there[:1].numpy()


def test_a_diverging_client_leaves_the_rest_of_its_stack_alone():
    start, clients = START.clone(), turns(Sampling(1.0, 4), None, sizes=(3, 4))
    start[: TASK.model.embedding] = torch.nan
    clients[0].records.windows.clip(min=1, out=clients[0].records.windows)
    clients[1].records.windows[:] = 0
    trainer = Trainer(TASK, TrainingSettings(), kernels=PORTABLE)
    clipped = [turn._replace(calibration=Calibration(2, SampledGaussian(1.0, 4, 0.5, 0.0))) for turn in clients]
    sound, spoilt = (change.flat[TASK.model.embedding :] for change in trainer.update_all(start, clipped))
    assert_same_vector(sound, Trainer(TASK, TrainingSettings()).update(START, *clipped[0]).flat[12:], 1e-3)
    assert not spoilt.any()


def test_rounding_in_a_stack_does_not_grow_with_a_client_far_above_its_nominal_size():
    task, copies, rate = language_task(window=2), 2500, 1e4
    start, record = random_weights(task), as_records(random_batch(task, 1))
    calibration = Calibration(1, SampledGaussian(rate=1.0, divisor=rate, clip=1.0, noise_multiplier=0.0))
    clients = [ClientInputs(Records.concatenate([record] * count), calibration, streams()) for count in (1, copies)]
    trainer = Trainer(task, TrainingSettings(batch_size=1, learning_rate=rate**2), kernels=PORTABLE)
    one, many = (change.flat.double() / rate for change in trainer.update_all(start, clients))
    assert trainer.stacks
    assert one.norm() > 0.1
    assert (many - copies * one).norm() < copies / 1e6


@pytest.mark.parametrize("records", [1, 3, 8, 15, 16])
def test_chaotic_weights_do_not_let_one_record_move_the_others(records):
    task = language_task(embedding=32, hidden=65, window=30)
    weights, batch = random_weights(task, scale=2.0), random_batch(task, records + 1)
    weights[: 23 * 32] *= 0.01
    batch.present[0] = False
    trainer = Trainer(task, TrainingSettings(batch_size=8, learning_rate=1000.0), kernels=PORTABLE)
    without, with_blank = (
        trainer.update(weights, as_records(each), Calibration(1, SampledGaussian(1.0, 1, 1.0, 0.0)), streams()).flat
        for each in (select(batch, slice(1, None)), batch)
    )
    assert_same_vector(with_blank, without, tolerance=1e-5)


def test_the_transformer_has_the_same_update_on_both_kinds_of_kernels():
    task = NextWordTask(model={"name": "transformer", "embedding": 8, "hidden": 12}, vocabulary=23, window=4)
    start, (turn,) = random_weights(task), turns(NOISED, None, sizes=(9,))
    updates = (
        Trainer(task, TrainingSettings(), kernels=each).update(start, *turn) for each in (PORTABLE, kernels_for("cpu"))
    )
    assert_same_vector(*(update.flat for update in updates), 1e-3)


def test_products_of_reduced_precision_are_refused():
    torch.set_float32_matmul_precision("high")
    try:
        with pytest.raises(InputError, match="whole float32"):
            kernels_for("cuda")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_tf32_is_refused_by_torchs_setting_for_one_backend():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with pytest.raises(InputError, match="whole float32"):
            kernels_for("cuda")
    finally:
        matmul.fp32_precision = before


def test_tf32_is_refused_where_the_environment_forces_it(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert kernels_for("cuda").device.type == "cuda"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    with pytest.raises(InputError, match="unset NVIDIA_TF32_OVERRIDE"):
        kernels_for("cuda")


def test_a_whole_run_on_a_gpu_stacks_its_cohorts_and_gives_the_cpus_model(tmp_path, gpu, monkeypatch):
    changes, sizes, train = {"privacy.protect": ["task_global", "local", "global"]}, [], Stack.update
    monkeypatch.setattr(Stack, "update", lambda *given: sizes.append(len(given[2])) or train(*given))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    expected = run_tiny(tmp_path / "cpu", changes)
    with gpu:
        found = run_tiny(tmp_path / "cuda", changes | {"simulation.device": "cuda"})
    assert sizes == [len(entry["cohort"]) for entry in found.history if len(entry["cohort"]) > 1] != []
    torch.testing.assert_close(weights_of(found.model), weights_of(expected.model), rtol=0, atol=1e-4)
    assert found.guarantees == expected.guarantees


def test_an_old_triton_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_LEAST_TRITON", "3.100")
    with pytest.raises(InputError, match="needs Triton"):
        devices.require_device("cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="finds no GPU"):
        run_tiny(tmp_path / "run", {"simulation.device": "cuda"})
    assert not (tmp_path / "run").exists()
