"""How many updates a plan can expect."""

from scipy.stats import binom

from fedmeta.privacy.budgets import Budgets
from fedmeta.scenario.schema import Scenario


def expected_updates(budgets: Budgets, scenario: Scenario) -> float:
    clients, online = len(budgets.calibrations), scenario.availability.online
    sampled = budgets.cohorts.rate if budgets.cohorts and not budgets.turns else None
    charged = clients * _capped_mean(budgets.rounds, (sampled or 1.0) * online, budgets.rounds_of_a_client)
    if sampled is None:
        charged = min(charged, budgets.rounds * _capped_mean(clients, online, scenario.server.cohort))
    return charged * (1 - scenario.availability.dropout)


def _capped_mean(trials: int, chance: float, cap: int) -> float:
    """The expected number of successes, of which only the first `cap` count."""
    return float(binom.sf(range(min(cap, trials)), trials, chance).sum())
