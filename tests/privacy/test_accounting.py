import math

import pytest
from dp_accounting.pld import PLDAccountant
from opacus.accountants import PRVAccountant

from fedmeta.privacy.accounting import account
from fedmeta.privacy.event import Event, merge_multipliers, remaining_multiplier
from tests.privacy.reference import (
    EPSILON_OF_4_STEPS,
    EPSILON_OF_8_STEPS,
    gaussian_epsilon,
    sampled_gaussian_epsilon,
    tightly_above,
)

REFERENCE = [
    (Event(1.0, 0.25, 4), 1e-3, EPSILON_OF_4_STEPS),
    (Event(1.0, 0.25, 8), 1e-3, EPSILON_OF_8_STEPS),
    (Event(0.5, 0.25, 4), 1e-3, 9.183),
    (Event(1.0, 0.02, 500), 1e-5, 2.773),
    (Event(merge_multipliers(1, 1), 0.02, 500), 1e-5, 6.472),
    (Event(1.0, 0.05, 200), 1e-5, 4.766),
    (Event(4.0, 0.01, 10_000), 1e-5, 0.947),
    (Event(2.0, 1.0, 4), 1e-5, 4.377),
]


@pytest.mark.parametrize(("event", "delta", "epsilon"), REFERENCE)
def test_epsilon_is_a_tight_upper_bound_on_the_reference(event, delta, epsilon):
    accountant = account(event, delta)
    assert accountant.epsilon == tightly_above(epsilon)
    assert accountant.name == ("gaussian" if event.sample_rate == 1 else "pld")


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(
    ("event", "delta"),
    [*((event, delta) for event, delta, _ in REFERENCE[:6]), (Event(1.5, 0.9, 3), 1e-7), (Event(0.8, 0.001, 50), 1e-9)],
)
@pytest.mark.slow
def test_epsilon_agrees_with_opacus(event, delta):
    opacus = PRVAccountant()
    opacus.history = [(event.noise_multiplier, event.sample_rate, event.compositions)]
    # Opacus adds its error bound to its estimate.
    estimate = opacus.get_epsilon(delta, eps_error=0.01) - 0.01
    assert account(event, delta).epsilon == tightly_above(estimate)


@pytest.mark.parametrize("delta", [1e-3, 1e-18])
@pytest.mark.parametrize(("multiplier", "compositions"), [(0.02, 1), (0.5, 1), (2.0, 4), (300.0, 1000)])
def test_epsilon_without_sampling_is_the_exact_gaussian_one(multiplier, compositions, delta):
    exact = gaussian_epsilon(multiplier / math.sqrt(compositions), delta)
    assert account(Event(multiplier, 1.0, compositions), delta).epsilon == pytest.approx(exact)


@pytest.mark.parametrize(
    ("multiplier", "rate", "delta"),
    [(0.02, 0.5, 1e-5), (0.3, 1e-6, 1e-10), (1.0, 0.25, 1e-12), (1.0, 0.999, 1e-5), (50.0, 0.1, 1e-7)],
)
def test_one_sampled_release_is_never_below_its_closed_form(multiplier, rate, delta):
    exact = sampled_gaussian_epsilon(multiplier, rate, delta)
    assert exact * (1 - 1e-5) <= account(Event(multiplier, rate, 1), delta).epsilon <= exact * 1.01


def test_the_fallback_to_rdp_is_named_and_is_an_upper_bound():
    accountant = account(Event(2.0, 0.1, 4), 1e-15)
    assert accountant.name == "rdp"
    assert accountant.epsilon > accountant.epsilon_after(1) >= sampled_gaussian_epsilon(2.0, 0.1, 1e-15)


def test_sampling_never_costs_more_than_reading_every_record():
    assert account(Event(1.0, 0.999, 4), 1e-15).epsilon <= gaussian_epsilon(0.5, 1e-15) + 1e-9


@pytest.mark.parametrize(("event", "delta"), [(Event(1e7, 0.01, 10**12), 1e-7), (Event(1e8, 0.5, 10**6), 1e-18)])
def test_a_divergence_lost_to_rounding_is_not_an_epsilon_of_zero(event, delta):
    # With this much noise the composition is a Gaussian mechanism, by the central limit theorem.
    merged = event.noise_multiplier / (event.sample_rate * math.sqrt(event.compositions))
    assert account(event, delta).epsilon >= gaussian_epsilon(merged, delta)


@pytest.mark.parametrize("rate", [0.25, 1.0])
def test_no_noise_gives_an_infinite_epsilon(rate):
    assert account(Event(0.0, rate, 4), 1e-5).epsilon == math.inf


def test_epsilon_after_a_part_is_the_epsilon_of_that_part():
    sampled = account(Event(1.0, 0.25, 8), 1e-3)
    spent = [sampled.epsilon_after(steps) for steps in range(9)]
    assert spent == sorted(set(spent))
    assert (spent[0], spent[4], spent[8]) == (0, tightly_above(EPSILON_OF_4_STEPS), sampled.epsilon)
    assert account(Event(2.0, 1.0, 9), 1e-5).epsilon_after(4) == pytest.approx(gaussian_epsilon(1.0, 1e-5))


def test_epsilon_after_more_than_the_plan_is_refused():
    with pytest.raises(ValueError, match="9 compositions"):
        account(Event(1.0, 0.25, 8), 1e-3).epsilon_after(9)


@pytest.mark.parametrize(("event", "delta", "epsilon"), [REFERENCE[0], REFERENCE[-1]])
def test_the_dp_event_gives_others_the_same_epsilon(event, delta, epsilon):
    theirs = PLDAccountant(value_discretization_interval=1e-2).compose(event.dp_event())
    assert theirs.get_epsilon(delta) == tightly_above(epsilon)


def test_two_releases_from_one_sample_merge_into_one_multiplier():
    assert merge_multipliers(3, 4) == pytest.approx(12 / 5)
    assert remaining_multiplier(12 / 5, 3) == pytest.approx(4)
    assert merge_multipliers(0, 4) == merge_multipliers(3, 0) == 0
