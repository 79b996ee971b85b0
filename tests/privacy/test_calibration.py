import math

import pytest

from fedmeta.errors import InputError
from fedmeta.privacy.accounting import account, calibrate
from fedmeta.privacy.calibration import Workload, calibrate_client, calibrate_server
from fedmeta.privacy.event import Event
from tests.privacy.plans import noise, privacy
from tests.privacy.reference import EPSILON_OF_8_STEPS, gaussian_delta, gaussian_epsilon, sampled_gaussian_epsilon

# At rate 0.25, eight releases with a multiplier of 1 spend this.
BUDGET = {"epsilon": EPSILON_OF_8_STEPS, "delta": 1e-3, "clip": 1.0}


@pytest.mark.parametrize(
    ("epsilon", "delta", "multiplier"), [(9.2, 1e-3, 0.4321), (10, 1e-5, 0.4999), (1, 1e-5, 3.7306)]
)
def test_one_release_gets_the_exact_gaussian_multiplier_rounded_up(epsilon, delta, multiplier):
    calibrated = calibrate(epsilon, delta, 1.0, 1)
    assert calibrated == pytest.approx(multiplier, rel=3e-4)
    assert gaussian_delta(epsilon, calibrated) <= delta


@pytest.mark.parametrize("rate", [0.25, 1.0])
@pytest.mark.parametrize("epsilon", [0.01, 1, 720, 1000])
@pytest.mark.slow
def test_calibrated_noise_keeps_the_budget_and_wastes_little(epsilon, rate):
    multiplier = calibrate(epsilon, 1e-5, rate, 1)
    exact = sampled_gaussian_epsilon(multiplier, rate, 1e-5)
    reported = account(Event(multiplier, rate, 1), 1e-5).epsilon
    assert 0.99 * epsilon <= exact <= reported + 1e-9
    assert reported <= epsilon


def test_a_budget_too_small_for_rdp_needs_no_more_noise_than_without_sampling():
    multiplier = calibrate(1e-3, 1e-18, 0.5, 1)
    assert sampled_gaussian_epsilon(multiplier, 0.5, 1e-18) <= 1e-3
    assert multiplier <= calibrate(1e-3, 1e-18, 1.0, 1) * 1.001


def test_a_delta_that_covers_every_sampled_record_is_refused():
    with pytest.raises(InputError, match=r"delta is 0\.001; it must be below 0\.0002"):
        calibrate(8, 1e-3, 1e-4, 2)


def test_task_global_noise_covers_every_step_of_every_participation():
    calibration = calibrate_client(privacy(task_global=BUDGET), Workload(4, 16, participations=2), 64)
    assert calibration.task_global_event(2) == Event(pytest.approx(1, abs=2e-3), 0.25, 8)
    assert calibration.local is None


def test_local_noise_covers_every_participation_with_no_credit_for_sampling():
    calibration = calibrate_client(privacy(local=BUDGET), Workload(4, 16, participations=9), 64)
    spent = gaussian_epsilon(calibration.local.noise_multiplier / 3, 1e-3)
    assert 0.999 * BUDGET["epsilon"] <= spent <= BUDGET["epsilon"]
    assert calibration.task_global_event(9) is None


def test_global_noise_covers_every_round_at_the_rate_of_the_whole_roster():
    mechanism = calibrate_server(privacy(global_=BUDGET).global_, roster_size=40, cohort=10, rounds=8)
    assert mechanism.event(8) == Event(pytest.approx(1, abs=2e-3), 0.25, 8)
    assert mechanism.divisor == 10


@pytest.mark.parametrize(("nominal", "rate", "divisor"), [(64, 0.25, 16), (16, 1, 16), (3, 1, 3)])
def test_rate_and_divisor_come_from_the_nominal_size(nominal, rate, divisor):
    batches = calibrate_client(privacy(task_global=noise(1.0)), Workload(4, 16, 1), nominal).batches
    assert (batches.rate, batches.divisor) == (rate, divisor)


def test_rounded_rates_are_few_and_are_the_rates_both_sampled_and_accounted():
    workload, rates = Workload(4, 16, 1, round_rates=True), set()
    for size in range(1, 1025):
        calibration = calibrate_client(privacy(task_global=noise(1.0)), workload, size)
        rate = calibration.batches.rate
        assert calibration.task_global_event(1).sample_rate == rate <= 1
        assert calibration.batches.divisor == rate * size
        assert abs(math.log2(rate / min(1, 16 / size))) <= 0.25
        rates.add(rate)
    assert len(rates) == 13


def adaptive(vote_noise):
    return privacy(global_={**BUDGET, "adaptive": {"quantile": 0.5, "vote_noise": vote_noise}}).global_


def test_adaptive_clipping_shares_the_budget_between_updates_and_votes():
    mechanism = calibrate_server(adaptive(1.0), roster_size=32, cohort=8, rounds=8)
    assert mechanism.noise_multiplier == pytest.approx((1 - 2**-2) ** -0.5, abs=3e-3)
    assert account(mechanism.event(8), 1e-3).epsilon <= BUDGET["epsilon"]


def test_adaptive_clipping_with_visible_cohorts_gets_no_credit_for_sampling():
    event = calibrate_server(adaptive(5.0), roster_size=32, cohort=8, rounds=8, secret_cohorts=False).event(8)
    assert event.sample_rate == 1
    assert gaussian_delta(BUDGET["epsilon"], event.noise_multiplier / math.sqrt(8)) == pytest.approx(1e-3, rel=0.02)


def test_adaptive_clipping_is_refused_when_the_votes_would_use_up_the_budget():
    with pytest.raises(InputError, match="cohort of 8 is too small"):
        calibrate_server(adaptive(0.4), roster_size=32, cohort=8, rounds=8)
