"""Whole seeded runs on a GPU, against the same runs on the CPU."""

from contextlib import nullcontext

import pytest
import torch

import fedmeta
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.training.participation import ClientInputs
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.classification.notes import encoding, scenario_on, write_encoder
from tests.pretrained.bases import tuning, write_base
from tests.recommendation.visits import on_shops
from tests.sharing.scenarios import GLOBAL, SHARED
from tests.support import tiny, weights_of
from tests.training.participation import streams
from tests.training.reference import PORTABLE, as_records, random_batch, random_weights, select
from tests.training.second_memory import SecondMemory

pytestmark = pytest.mark.slow
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="the stand-in for a GPU cannot do this")

LARGE_BATCH = {"data.records": 200, "client.nominal_records": 200, "client.batch_size": 150, "server.rounds": 2}
ADAFEST = {"client.adafest": {}}
FOR_THE_STAND_IN_TOO = {
    "no privacy": {"privacy.protect": []},
    "loop": {"simulation.gradients": "loop"},
    "adafest": ADAFEST,
    "adafest with momentum": ADAFEST | {"client.optimizer_options": {"momentum": 0.5}},
    "adafest on a large batch": ADAFEST | LARGE_BATCH,
    "large batch": LARGE_BATCH,
    "shared": SHARED,
    "shared on a large batch": SHARED | LARGE_BATCH,
    "shared with real masks": SHARED | {"privacy.secure_aggregation": {"masks": "real"}},
    "shared on whole updates": GLOBAL,
}
FOR_A_REAL_GPU = {
    "two workers": lambda _: tiny({"simulation.workers": 2}),
    "opacus": lambda _: tiny({"simulation.gradients": "opacus"}),
    "transformer": lambda _: tiny({"model.name": "transformer"}),
    "lora": lambda folder: tiny(tuning(write_base(folder / "base"))),
    "lora on llama": lambda folder: tiny(tuning(write_base(folder / "base", "llama"))),
    "full tuning": lambda folder: tiny(tuning(write_base(folder / "base"), tune="all")),
    "classifier": scenario_on,
    "encoder": lambda folder: scenario_on(folder, changes=encoding(write_encoder(folder / "base"))),
    "recommender": lambda _: on_shops(),
    "recommender with adafest": lambda _: on_shops(ADAFEST),
}


def on_both(scenario, folder):
    expected = fedmeta.run(scenario, out=folder / "cpu")
    with nullcontext() if HAS_GPU else SecondMemory():
        found = fedmeta.run(fedmeta.load_scenario(scenario, {"simulation.device": "cuda"}), out=folder / "cuda")
    assert found.guarantees == expected.guarantees
    return weights_of(expected.model), weights_of(found.model)


def assert_same_model(expected, found):
    # Rounding puts a sum in the next cell now and then.
    assert (found - expected).abs().le(1e-5).float().mean() > 0.98


@pytest.mark.parametrize("name", FOR_THE_STAND_IN_TOO)
def test_a_run_of_the_lstm_gives_the_cpus_model(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert_same_model(*on_both(tiny(FOR_THE_STAND_IN_TOO[name]), tmp_path))


@needs_gpu
@pytest.mark.parametrize("name", FOR_A_REAL_GPU)
def test_any_other_run_gives_the_cpus_model(name, tmp_path):
    assert_same_model(*on_both(FOR_A_REAL_GPU[name](tmp_path), tmp_path))


@needs_gpu
def test_a_run_in_bfloat16_is_close_to_the_cpus(tmp_path):
    changes = tuning(write_base(tmp_path / "base"), precision="auto")
    expected, found = on_both(tiny(changes), tmp_path)
    assert (found - expected).abs().mean() < 1e-3


@needs_gpu
def test_a_seed_repeats_a_run_bit_for_bit(tmp_path):
    first, second = (fedmeta.run(tiny({"simulation.device": "cuda"}), out=tmp_path / each) for each in "ab")
    assert weights_of(first.model).equal(weights_of(second.model))


@needs_gpu
@pytest.mark.parametrize("clients", [1, 3])
@pytest.mark.parametrize("batch_size", [5, 16, 64, 256])
@pytest.mark.parametrize(
    ("model", "vocabulary"),
    [
        ({"embedding": 32, "hidden": 64}, 2000),
        ({"embedding": 31, "hidden": 65}, 333),
        ({"embedding": 200, "hidden": 200, "layers": 2}, 10_000),
        ({"name": "transformer", "embedding": 32, "hidden": 65, "layers": 4}, 333),
    ],
)
def test_chaotic_weights_do_not_show_a_records_place_in_its_batch(model, vocabulary, batch_size, clients):
    task = NextWordTask(model=model, vocabulary=vocabulary, window=30)
    weights, batch = random_weights(task, scale=2.0), random_batch(task, 2 * batch_size)
    weights[: vocabulary * model["embedding"]] *= 0.01
    trainer = Trainer(task, TrainingSettings(batch_size=batch_size, learning_rate=1000.0), kernels=PORTABLE)
    calibration = Calibration(1, SampledGaussian(1.0, 1, 1.0, 0.0))
    forwards, backwards = (
        trainer.update_all(weights, [ClientInputs(as_records(each), calibration, streams())] * clients)[-1].flat / 1000
        for each in (batch, select(batch, torch.arange(batch.size).flip(0)))
    )
    assert forwards.norm() > 1
    assert (forwards - backwards).norm() < 2**-10
