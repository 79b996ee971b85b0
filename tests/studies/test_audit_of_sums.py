"""Faults are planted in shared noise, and the audit is never told of them. See also `sharing/test_second_step.py`."""

import math

import pytest

import fedmeta
from fedmeta.cli.audit_tables import show_audit
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.server.aggregation import shared as aggregation
from fedmeta.training import participation
from tests.sharing.scenarios import GLOBAL, shared
from tests.support import budget

pytestmark = pytest.mark.slow

ONE_RELEASE = (
    {"client.max_participations": 1, "client.batch_size": 8} | budget("task_global", 8.0) | budget("global", 8.0)
)
WHOLE_UPDATES = GLOBAL | ONE_RELEASE
FEW_HONEST = {"privacy.secure_aggregation": {"dropouts": 0.2, "colluders": 0.5}}
"""Three of ten."""


def audit(changes, trials=50):
    return fedmeta.audit(shared(changes), trials=trials)


def size_shares_for(monkeypatch, clients):
    deviation = property(lambda self: self.deviation / math.sqrt(clients(self.tolerance)))
    monkeypatch.setattr(SharedGaussian, "share_deviation", deviation)


def test_shared_gradients_pass_though_the_attack_bites():
    found = audit(ONE_RELEASE | FEW_HONEST, trials=150).mechanisms["task_global"]
    assert 0.4 * found.claimed_epsilon < found.lower_bound <= found.claimed_epsilon
    assert found.passed


def test_shared_updates_pass_beside_own_noise_on_records_and_a_smaller_cohort_is_named():
    both = {"privacy.protect": ["task_global", "global"], "client.max_participations": 2, "server.cohort": 19}
    found = audit(WHOLE_UPDATES | FEW_HONEST | both, trials=80)
    assert found.passed
    assert [each.lower_bound > 0.25 * each.claimed_epsilon for each in found.mechanisms.values()] == [True, True]
    assert found.mechanisms["global"].assumptions[-1] == (
        "A cohort of 19 (3 gone, 10 colluding) leaks like the one played, of 10 (2 gone, 5 colluding)."
    )


@pytest.mark.parametrize(("name", "changes"), [("task_global", ONE_RELEASE), ("global", WHOLE_UPDATES)])
def test_shares_sized_for_the_whole_cohort_lose_the_game(monkeypatch, name, changes):
    size_shares_for(monkeypatch, lambda tolerance: tolerance.cohort)
    found = audit(changes | FEW_HONEST, trials=150).mechanisms[name]
    assert found.lower_bound > found.claimed_epsilon
    assert not found.passed


def test_shares_that_overlook_one_drop_out_are_too_close_for_the_game_and_still_caught(monkeypatch, capsys):
    size_shares_for(monkeypatch, lambda tolerance: tolerance.cohort - tolerance.colluders)
    found = audit(WHOLE_UPDATES)
    assert not found.passed
    show_audit(found)
    assert "a sum is revealed with 8 honest clients" in " ".join(capsys.readouterr().out.split())


def test_a_sum_below_the_threshold_is_caught(monkeypatch):
    monkeypatch.setattr(aggregation, "is_recoverable", lambda tolerance, cohort, draw, answered: len(answered[-1]) >= 3)
    found = audit(WHOLE_UPDATES, trials=80).mechanisms["global"]
    assert found.lower_bound > found.claimed_epsilon


def test_a_threshold_that_is_too_low_under_real_masks_alone_is_caught(monkeypatch):
    monkeypatch.setattr(aggregation, "is_recoverable", lambda tolerance, cohort, draw, answered: len(answered[-1]) >= 9)
    monkeypatch.setattr(Tolerance, "survivors", 7)
    monkeypatch.setattr(Tolerance, "honest", 8)
    assert "revealed with 6 honest clients" in audit(WHOLE_UPDATES).mechanisms["global"].faults[0]


def test_an_update_that_is_not_clipped_is_caught(monkeypatch):
    monkeypatch.setattr(participation, "clip_update", lambda update, clip: True)
    found = audit(WHOLE_UPDATES | FEW_HONEST).mechanisms["global"]
    assert found.lower_bound > found.claimed_epsilon
