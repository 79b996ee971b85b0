from collections import Counter
from contextlib import closing
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.server.sampling import sampler_for
from tests.privacy.plans import budgets, noise

KEYS = SeededKeys(0)


def roster(clients):
    return dict.fromkeys(map(str, range(clients)), 64)


def cohorts(plan, rounds, cohort=1, online=1.0):
    with closing(Ledger.create(None, plan)) as ledger:
        sampler = sampler_for(ledger, cohort, online)
    return [sampler.choose(KEYS.stream(round_)) for round_ in range(rounds)]


@pytest.mark.parametrize("online", [1.0, 0.6])
@pytest.mark.slow
def test_under_global_privacy_every_set_of_clients_has_its_chance_of_independent_draws(online):
    draws, plan = 6000, budgets(global_=noise(1.0), participations=10**6)
    seen = Counter(map(tuple, cohorts(plan, draws, online=online)))
    sets = [each for size in range(5) for each in combinations(plan.calibrations, size)]

    def fit(rate):
        expected = [draws * rate ** len(each) * (1 - rate) ** (4 - len(each)) for each in sets]
        return chisquare([seen[each] for each in sets], expected).pvalue

    assert fit(plan.cohorts.rate * online) > 0.01
    assert fit(plan.cohorts.rate * online * 1.1) < 0.001


def test_an_absent_client_is_not_replaced_under_global_privacy():
    plan = budgets(global_=noise(1.0), participations=10**6)
    for sample, present in zip(cohorts(plan, 100), cohorts(plan, 100, online=0.5), strict=True):
        assert set(present) <= set(sample)


def test_equally_used_clients_are_equally_likely_to_go_first():
    first = cohorts(budgets(sizes=roster(6), participations=10**6), 4500, cohort=2)[::3]
    seen = Counter(map(tuple, first))
    assert len(seen) == 15
    assert chisquare(list(seen.values())).pvalue > 0.01


def test_a_cohort_holds_those_who_are_online_when_there_is_room_for_all():
    sizes = [*map(len, cohorts(budgets(sizes=roster(20), participations=10**6), 400, cohort=20, online=0.3))]
    assert np.mean(sizes) == pytest.approx(20 * 0.3, abs=0.3)
    assert np.var(sizes) == pytest.approx(20 * 0.3 * 0.7, rel=0.2)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.integers(1, 12), st.integers(1, 14), st.integers(1, 3), st.sampled_from([1.0, 0.5]))
def test_the_least_used_go_first_and_a_resumed_chooser_agrees(clients, cohort, allowed, online):
    plan, used = budgets(sizes=roster(clients), participations=allowed, rounds=8), Counter()
    with closing(Ledger.create(None, plan)) as ledger:
        sampler = sampler_for(ledger, cohort, online)
        for round_ in range(1, 9):
            chosen = sampler.choose(KEYS.stream(round_))
            assert chosen == sampler_for(ledger, cohort, online).choose(KEYS.stream(round_))
            if online == 1:
                eligible = sorted(used[each] for each in plan.calibrations if used[each] < allowed)
                assert sorted(used[each] for each in chosen) == eligible[:cohort]
            ledger.charge(round_, chosen)
            used.update(chosen)
            assert sampler.all_spent == (used.total() == clients * allowed)
