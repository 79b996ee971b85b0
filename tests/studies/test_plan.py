import json
import math
from itertools import combinations

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.optimize import brentq
from scipy.stats import norm

import fedmeta
from fedmeta.privacy.detection import best_detection
from fedmeta.privacy.event import Event
from fedmeta.privacy.ledger import read_spending
from tests.support import budget, run_tiny, tiny, weights_of

NAMES = ("task_global", "local", "global")
SUBSETS = [list(subset) for size in range(4) for subset in combinations(NAMES, size)]
BUDGETS = {"task_global": 3.0, "local": 5.0, "global": 2.0}
CALIBRATED = {key: value for name, epsilon in BUDGETS.items() for key, value in budget(name, epsilon).items()}


def outsiders_epsilon(event, delta):
    """From one published event, with Opacus's accountant or the closed form of Balle and Wang."""
    if event["sample_rate"] < 1:
        accountant = PRVAccountant()
        accountant.history = [(event["noise_multiplier"], event["sample_rate"], event["compositions"])]
        return accountant.get_epsilon(delta, eps_error=0.005)
    mu = math.sqrt(event["compositions"]) / event["noise_multiplier"]
    return brentq(lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta, 0, 100)


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize("protect", SUBSETS, ids=lambda names: "+".join(names) or "none")
@pytest.mark.slow
def test_every_subset_can_be_recomputed_keeps_its_budgets_and_matches_its_plan(tmp_path, protect):
    changes = CALIBRATED | {"privacy.protect": protect, "client.max_participations": 2, "server.rounds": 12}
    forecast, result = fedmeta.plan(tiny(changes)), run_tiny(tmp_path, changes)
    published = json.loads((tmp_path / "privacy.json").read_text())
    assert published == json.loads(forecast.guarantees.to_json())
    assert (forecast.rounds, forecast.parameters) == (result.metrics["rounds"], len(weights_of(result.model)))
    if "global" not in protect:
        assert forecast.client_updates == result.metrics["client_updates"]

    spending = read_spending(tmp_path / "ledger.sqlite")
    for column, name in enumerate(NAMES):
        entry, spent = published[name], [each.spend[column] for each in spending]
        if name in protect:
            recomputed = max(outsiders_epsilon(event, entry["delta"]) for event in entry["events"])
            assert entry["epsilon"] == pytest.approx(recomputed, rel=0.01)
            assert 0.99 * BUDGETS[name] < max(spent) <= entry["epsilon"] <= entry["budget"] == BUDGETS[name]
        elif "local" in protect:
            assert (entry["basis"], entry["epsilon"]) == ("implied", published["local"]["epsilon"])
            assert spent == [each.spend.local for each in spending]
        else:
            assert (entry["basis"], entry["epsilon"], set(spent)) == ("none", None, {None})


def test_the_expected_updates_under_global_privacy_match_a_simulation():
    changes = {"privacy.protect": ["global"], "client.max_participations": 2, "server.rounds": 12}
    forecast = fedmeta.plan(tiny(changes))
    clients = forecast.training_clients
    sampled = np.random.default_rng(0).random((20_000, 12)) < 4 / clients
    assert forecast.client_updates == pytest.approx(clients * np.minimum(sampled.sum(1), 2).mean(), rel=0.01)


def test_noise_stands_beside_the_largest_signal():
    forecast = fedmeta.plan(tiny({"privacy.protect": ["task_global", "local"]}))
    task_global, local = forecast.noise
    root, rounding = math.sqrt(forecast.parameters), 1 + 2**-10
    # Multiplier 2 at clip 0.1 on a batch of 4; multiplier 3 at twice a clip of 0.2; 12 updates of 2 steps.
    assert (task_global.noise_norm, task_global.largest_signal) == pytest.approx((0.2 * rounding * root, 0.4))
    assert (local.noise_norm, local.largest_signal) == pytest.approx((1.2 * root, 0.2))
    assert task_global.noise_over_signal == pytest.approx(0.5 * rounding * root / math.sqrt(24))


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_detection_is_that_of_the_best_test_on_one_release(rate):
    threshold = norm.isf(0.01, scale=0.5)
    best = (1 - rate) * 0.01 + rate * norm.sf(threshold, loc=1, scale=0.5)
    assert best - 1e-9 <= best_detection(Event(0.5, rate, 1), 1e-5, 0.01)[0] <= 1.01 * best


def test_detection_is_still_bounded_where_delta_is_too_small_for_a_pld():
    event = Event(1.0, 0.1, 20)
    assert best_detection(event, 1e-5, 0.01) < best_detection(event, 1e-15, 0.01) < 0.2


def test_detection_follows_an_implied_guarantee_and_is_certain_without_one():
    assert set(fedmeta.plan(tiny({"privacy.protect": []})).detection.values()) == {1.0}
    detection = fedmeta.plan(tiny({"privacy.protect": ["local"]})).detection
    assert list(detection.values()) == pytest.approx([norm.cdf(norm.ppf(0.01) + 1 / 3)] * 3)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"privacy.task_global.noise_multiplier": 500}, "cannot learn"),
        ({"privacy.task_global.delta": 0.01}, "not small beside"),
        ({"privacy.task_global.noise_multiplier": 0.1}, "above 30"),
        ({"privacy.task_global.noise_multiplier": 0}, "guarantees nothing"),
        ({"client.max_participations": 50}, "only 3 rounds"),
        ({"privacy.protect": [], "client.clipping": lambda norms, clip: 1.0}, "client.clipping has no effect"),
    ],
)
def test_a_doubtful_plan_is_warned_of_and_a_sound_one_is_not(changes, warning):
    sound = {"privacy.task_global.noise_multiplier": 0.6, "client.batch_size": 500, "client.nominal_records": 500}
    sound["privacy.task_global.delta"] = 1e-6
    assert fedmeta.plan(tiny(sound)).warnings == ()
    assert any(warning in each for each in fedmeta.plan(tiny(sound | changes)).warnings)
