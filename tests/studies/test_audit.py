"""Faults are planted in the product's own functions. The audit is never told of them."""

import numpy as np
import pytest
import torch

import fedmeta
from clients.example_plugins.fedmeta_example_plugins import automatic_clipping
from fedmeta.errors import FedmetaError
from fedmeta.privacy import mechanisms
from fedmeta.privacy.accounting import account
from fedmeta.privacy.event import Event
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.server.aggregation import sums
from fedmeta.studies.auditing.bounds import Worlds, choose_attack, score_attack
from fedmeta.studies.auditing.game import View
from fedmeta.training.plugins import clipping
from tests.convex.problems import convex
from tests.support import budget, tiny

pytestmark = pytest.mark.slow

FULL_BATCH = {"client.steps": 1, "client.batch_size": 8, "server.cohort": 100, "server.rounds": 1}


def audit(name, changes=None, epsilon=8.0, trials=400):
    scenario = tiny(FULL_BATCH | budget(name, epsilon) | {"privacy.protect": [name]} | (changes or {}))
    return fedmeta.audit(scenario, trials=trials).mechanisms[name]


def halve_noise(monkeypatch):
    add = mechanisms.add_gaussian
    monkeypatch.setattr(
        mechanisms, "add_gaussian", lambda values, deviation, *a, **k: add(values, deviation / 2, *a, **k)
    )


def skip_clipping(monkeypatch):
    for module in (mechanisms, clipping, sums):
        monkeypatch.setattr(module, "clip_factors", lambda norms, clip: np.ones_like(norms, np.float32))


def add_noise_in_float32(monkeypatch):
    """The right deviation, and no grid."""

    def add(values, deviation, stream, scale=1.0):
        normals = np.random.default_rng(stream.integer()).standard_normal(len(values), np.float32)
        values[:] = (values + np.float64(np.float32(deviation)) * normals).astype(np.float32) * np.float32(scale)

    monkeypatch.setattr(mechanisms, "add_gaussian", add)


def test_one_release_at_epsilon_2_is_found_to_within_70_percent():
    found = audit("task_global", epsilon=2.0, trials=None)
    assert 0.7 * 2 <= found.lower_bound <= found.claimed_epsilon <= 2
    assert 0 < found.assumption_free_lower_bound < found.lower_bound
    assert "Gaussian" in found.assumptions[0]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "task_global",
            {"client.steps": 3, "client.batch_size": 6, "client.max_participations": 2, "client.windows": 2},
        ),
        ("local", {"client.max_participations": 2}),
        ("global", {"server.cohort": 12, "server.rounds": 6, "privacy.global.adaptive.vote_noise": 2.0}),
    ],
)
def test_a_sound_mechanism_passes_though_the_attack_bites(name, changes):
    found = audit(name, changes, trials=300 if name == "global" else 150)
    assert 0.25 * found.claimed_epsilon < found.lower_bound <= found.claimed_epsilon


class Nested(torch.optim.SGD):
    """Two groups of parameters, and a step that calls another optimizer's."""

    def __init__(self, params, lr):
        super().__init__([{"params": params[:1]}, {"params": params[1:]}], lr)
        self.inner = torch.optim.SGD(params, lr)

    def step(self):
        self.inner.step()


@pytest.mark.parametrize(
    "changes",
    [
        {"client.optimizer_options.momentum": 0.9},
        {"client.optimizer": "signsgd"},
        {"client.optimizer": "adam"},
        {"client.optimizer": "adam-bc"},
        {"client.optimizer": Nested},
        {"client.clipping": automatic_clipping},
        {"client.adafest.noise_ratio": 2.0},
    ],
)
def test_every_way_to_train_passes_though_the_attack_bites(changes):
    found = audit("task_global", {"client.steps": 2} | changes, trials=80)
    assert 0.25 * found.claimed_epsilon < found.lower_bound <= found.claimed_epsilon


def test_a_convex_scenario_is_audited():
    scenario = convex("quadratic", FULL_BATCH | budget("task_global", 8.0) | {"client.batch_size": 10})
    assert 0.25 * 8 < fedmeta.audit(scenario, trials=80).mechanisms["task_global"].lower_bound <= 8


def test_an_adafest_that_leaves_untouched_rows_out_is_caught(monkeypatch):
    select = SparseGaussian.select
    monkeypatch.setattr(SparseGaussian, "select", lambda self, read, *a: np.intersect1d(select(self, read, *a), read))
    assert not audit("task_global", {"client.adafest.threshold": 3.0}, epsilon=2.0, trials=80).passed


@pytest.mark.parametrize("name", ["task_global", "local", "global"])
@pytest.mark.parametrize("plant", [halve_noise, skip_clipping, add_noise_in_float32])
def test_a_planted_fault_is_caught(monkeypatch, plant, name):
    plant(monkeypatch)
    assert not audit(name, trials=80).passed


def test_noise_reused_across_steps_is_caught(monkeypatch):
    add = mechanisms.add_gaussian

    def add_the_first_steps_noise(values, deviation, stream, **options):
        seed = vars(stream).setdefault("first", stream.integer())
        add(values, deviation, SeededKeys(seed).stream(), **options)

    monkeypatch.setattr(mechanisms, "add_gaussian", add_the_first_steps_noise)
    assert not audit("task_global", {"client.steps": 2}, trials=80).passed


def test_local_noise_scaled_to_one_clip_is_caught(monkeypatch):
    monkeypatch.setattr(mechanisms.LocalGaussian, "deviation", property(lambda self: self.noise_multiplier * self.clip))
    assert not audit("local", trials=80).passed


class Unwatchable(torch.optim.SGD):
    def __setattr__(self, name, value):
        if name != "step":
            super().__setattr__(name, value)


@pytest.mark.parametrize("name", ["task_global", "local"])
def test_an_audit_that_cannot_see_the_steps_does_not_pass(name):
    with pytest.raises(FedmetaError, match="saw 0 of a client's 1 steps"):
        audit(name, {"client.optimizer": Unwatchable}, trials=50)


def test_the_bound_is_above_the_truth_no_more_often_than_its_confidence_allows():
    random, event = np.random.default_rng(0), Event(1.0, 1.0, 1)

    def worlds(trials):
        return Worlds(*([View([x], [y]) for x, y in random.normal([mean, 0], size=(trials, 2))] for mean in (0, 1)))

    attacks = (choose_attack(worlds(100), event, 1e-5) for _ in range(100))
    bounds = np.array([score_attack(attack, worlds(400), event, event, 1e-5).fitted for attack in attacks])
    truth = account(event, 1e-5).epsilon
    assert (bounds > truth).mean() <= 0.05
    assert np.median(bounds) > 0.6 * truth
