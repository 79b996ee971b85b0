from pathlib import Path

import pytest

from fedmeta.studies.sweeping.analysis import Analysis
from fedmeta.studies.sweeping.design import Setting, Trial
from fedmeta.studies.sweeping.result import doubts
from fedmeta.studies.sweeping.trials import Outcome


def outcome(contender, epsilon, rate, score):
    return Outcome(Trial(1, Setting(contender, epsilon, rate, {}), 0, False), score, score, {}, 0, Path())


def test_power_laws_give_their_exponents_and_their_exact_crossing():
    laws = {"sgd": lambda epsilon: 3 / epsilon**2, "signsgd": lambda epsilon: 1 / epsilon}
    outcomes = [outcome(name, epsilon, None, law(epsilon)) for name, law in laws.items() for epsilon in (8, 1, 2)]
    analysis = Analysis(outcomes, "loss.meta")
    assert [analysis.slopes[name].loss.value for name in laws] == pytest.approx([-2, -1])
    (crossing,) = analysis.crossings
    assert (crossing.below, crossing.above, crossing.between) == ("signsgd", "sgd", (2, 8))
    assert crossing.epsilon == pytest.approx(3)


def test_the_best_rate_has_a_slope_and_a_warning_only_on_the_edge():
    rates = (1, 2, 4, 8)
    outcomes = [outcome("sgd", each, rate, 1 + abs(rate - each)) for each in (2, 4, 8) for rate in rates]
    analysis = Analysis(outcomes, "loss.meta")
    assert analysis.slopes["sgd"].rate.value == pytest.approx(1)
    (warning,) = doubts(outcomes, analysis)
    assert "sgd at epsilon 8, 8, is the highest" in warning


def test_a_tie_between_all_settings_is_called_one():
    outcomes = [outcome(name, 1, None, 0.5) for name in ("sgd", "adam")]
    (warning,) = doubts(outcomes, Analysis(outcomes, "loss.personalized"))
    assert "same score" in warning


@pytest.mark.parametrize(("metric", "rate"), [("loss.meta", 1), ("accuracy.meta", 2)])
def test_one_diverged_seed_makes_a_setting_the_worst_in_either_direction(metric, rate):
    scores = {1: (0.2, 0.4), 2: (0.5, 0.7), 3: (0.0, None), 4: (1.0, None)}
    analysis = Analysis([outcome("sgd", 1, rate, each) for rate in scores for each in scores[rate]], metric)
    (best,) = analysis.best
    assert best.setting.rate == rate
    assert best.score.error == pytest.approx(0.1)  # of two values, half their distance
