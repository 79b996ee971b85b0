from contextlib import closing
from itertools import pairwise

import pytest

from fedmeta.privacy.ledger import BudgetExceededError, Ledger
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.toeplitz import Turns
from fedmeta.runs.preparation import prepare
from fedmeta.server.sampling import sampler_for
from tests.correlated.scenarios import CORRELATED, rounds_by_client
from tests.support import tiny

ROSTER_OF_24 = CORRELATED | {"data.test_fraction": 0.0, "data.public_fraction": None, "server.rounds": 30}


def budgets_of(changes):
    budgets = prepare(tiny(ROSTER_OF_24 | changes)).budgets
    assert len(budgets.calibrations) == 24
    return budgets


def cohorts_of(budgets, online=1.0, *, resumes=False, redone=None):
    with closing(Ledger.create(None, budgets)) as ledger:
        sampler, cohorts = sampler_for(ledger, 0, online), []
        for round_ in range(1, budgets.rounds + 1):
            sampler = sampler_for(ledger, 0, online) if resumes else sampler
            cohorts.append(sampler.choose(SeededKeys(0).stream(round_)))
            ledger.charge(round_, cohorts[-1])
            if redone in cohorts[-1]:
                ledger.charge_redo(round_, redone)
                sampler.count(redone)
    return cohorts


@pytest.mark.parametrize(
    ("changes", "turns"),
    [
        ({}, Turns(30, 8, 4)),
        ({"server.cohort": 5}, Turns(30, 7, 4)),
        ({"server.cohort": 100}, Turns(30, 30, 1)),
        ({"server.rounds": None}, Turns(4, 1, 4)),
        ({"client.max_participations": 2}, Turns(8, 2, 4)),
        ({"privacy.global.min_separation": 10}, Turns(30, 3, 10)),
        ({"availability.online": 0.5, "server.cohort": 3}, Turns(30, 4, 6)),
        ({"privacy.protect": ["task_global", "global"]}, Turns(4, 1, 4)),
    ],
)
def test_the_count_and_the_separation_follow_from_public_values_and_are_kept(changes, turns):
    budgets, online = budgets_of(changes), changes.get("availability.online", 1.0)
    assert budgets.turns == turns
    cohorts = cohorts_of(budgets, online)
    taken = rounds_by_client(cohorts).values()
    assert max(map(len, taken)) == turns.max_participations
    assert all(later - earlier >= turns.min_separation for each in taken for earlier, later in pairwise(each))
    assert cohorts == cohorts_of(budgets, online, resumes=True)


@pytest.mark.parametrize("cohort", [1, 5, 6, 23])
def test_every_cohort_is_full_when_all_are_online(cohort):
    assert set(map(len, cohorts_of(budgets_of({"server.cohort": cohort})))) == {cohort}


def test_a_client_that_was_offline_makes_up_for_its_turn():
    budgets = budgets_of({"availability.online": 0.5, "server.cohort": 3, "server.rounds": 80})
    assert sum(map(len, cohorts_of(budgets, 0.5))) > 0.95 * 3 * 80


@pytest.mark.parametrize("online", [1.0, 0.6])
def test_what_befalls_one_client_changes_no_other_clients_rounds(online):
    budgets = budgets_of({"availability.online": online})
    client = next(iter(budgets.calibrations))
    plain, changed = (rounds_by_client(cohorts_of(budgets, online, redone=each)) for each in (None, client))
    assert plain.pop(client) != changed.pop(client)
    assert plain == changed


@pytest.mark.parametrize(("rounds", "complaint"), [([1, 2], "wait until round 3"), ([1, 3, 5], "all 2 of its turns")])
def test_the_ledger_refuses_a_pattern_that_was_not_accounted(rounds, complaint):
    budgets = budgets_of({"server.rounds": 8, "privacy.global.min_separation": 2})
    client = next(iter(budgets.calibrations))
    with closing(Ledger.create(None, budgets)) as ledger:
        for round_ in range(1, rounds[-1]):
            ledger.charge(round_, [client] if round_ in rounds else [])
        with pytest.raises(BudgetExceededError, match=complaint):
            ledger.charge(rounds[-1], [client])
        assert ledger.rounds_charged() == rounds[-1] - 1
