"""Why task-global noise is shared for one step only. The second is planted, and the audit is never told of it."""

import pytest
import torch

import fedmeta
from fedmeta.privacy import calibration
from fedmeta.training.participation import Participation
from tests.sharing.scenarios import SHARED, shared
from tests.support import budget

pytestmark = pytest.mark.slow

TWO_STEPS = SHARED | budget("task_global", 8.0) | {"client.steps": 2, "client.max_participations": 1}
QUICK = TWO_STEPS | {"server.cohort": 4}


def allow_a_second_step(monkeypatch, *, moves):
    """The client replies with the total of its shares. If it `moves`, it takes a step of SGD on each."""
    take_share = Participation.step

    def step(self):
        earlier = self._share
        take_share(self)
        if moves:
            rate = self._settings.learning_rate * self._batches.grid / self._batches.divisor
            self._model.weights.sub_(self._share.to(torch.float32), alpha=rate)
        if earlier is not None:
            self._share += earlier
        self._model.zero_gradient()
        self._wide = None

    monkeypatch.setattr(calibration, "_require_a_shareable_reply", lambda *_: None)
    monkeypatch.setattr(Participation, "step", step)


def audit(scenario, trials):
    return fedmeta.audit(scenario, trials=trials).mechanisms["task_global"]


def test_other_records_amplify_the_canary_beyond_the_claim(monkeypatch):
    allow_a_second_step(monkeypatch, moves=True)
    found = audit(shared(TWO_STEPS | {"client.batch_size": 8}), trials=150)
    assert found.lower_bound > found.claimed_epsilon
    assert not found.passed


def test_with_sampled_records_the_reply_is_found_not_to_be_linear(monkeypatch):
    allow_a_second_step(monkeypatch, moves=True)
    found = audit(shared(QUICK), trials=50)
    assert not found.passed
    assert "away from a sum of its records' gradients" in found.faults[0]


def test_two_gradients_at_the_sent_weights_pass(monkeypatch):
    """So it is the step that the audit finds, and not the setting."""
    allow_a_second_step(monkeypatch, moves=False)
    found = audit(shared(QUICK | {"client.batch_size": 8}), trials=50)
    assert found.passed
    assert found.lower_bound > 0
