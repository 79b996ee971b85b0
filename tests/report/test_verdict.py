import numpy as np
import pytest
from scipy.stats import ttest_rel

from fedmeta.privacy.guarantees import Guarantee, Guarantees
from fedmeta.report.gains import pooled_gain
from fedmeta.report.verdict import advice, judge

NONE = Guarantees(noise="secret", task_global=Guarantee(), local=Guarantee(), global_=Guarantee())
PRIVATE = NONE.model_copy(update={"task_global": Guarantee(epsilon=3.0, delta=1e-5, basis="mechanism")})
LOW, HIGH, HIGHER = [0.10, 0.21, 0.30, 0.15], [0.15, 0.25, 0.36, 0.20], [0.2, 0.3, 0.4, 0.26]
MIXED = [0.20, 0.15, 0.38, 0.10]


def summary_of(words=None, task="language", **scores):
    count, measure = len(scores["personalized"]), "accuracy" if task == "language" else "loss"
    sizes = [10_000 if task == "language" else 0] * count if words is None else words
    clients = [
        {"id": str(i), "scored_words": sizes[i], measure: {name: each[i] for name, each in scores.items()}}
        for i in range(count)
    ]
    pooled = {name: np.average(each, weights=words) for name, each in scores.items()}
    return {"task": task, "deployed": False, "scored_clients": clients, measure: pooled}


def test_with_equal_clients_the_margin_of_a_loss_is_that_of_the_paired_t_test():
    gain = pooled_gain(summary_of(task="quadratic", personalized=LOW, alone=MIXED), "alone")
    interval = ttest_rel(MIXED, LOW).confidence_interval(0.95)
    assert (gain.value - gain.margin, gain.value + gain.margin) == pytest.approx(interval)


def test_the_gain_is_the_difference_of_the_pooled_scores():
    summary = summary_of([10, 2000, 30, 5], personalized=MIXED, alone=LOW)
    pooled = summary["accuracy"]
    assert pooled_gain(summary, "alone").value == pytest.approx(pooled["personalized"] - pooled["alone"])


@pytest.mark.parametrize(("lead", "least", "most"), [(0, 0.001, 0.04), (0.03, 0.8, 1)])
def test_on_uneven_clients_chance_is_seldom_called_worth_doing_and_a_true_lead_mostly_is(lead, least, most):
    draw, outcomes = np.random.default_rng(0), []
    for _ in range(600):
        words, level = draw.lognormal(6, 1, 20).astype(int) + 1, draw.uniform(0.1, 0.3, 20)
        ours, theirs = (draw.binomial(words, p) / words for p in (level + draw.normal(lead, 0.015, 20), level))
        outcomes.append(judge(summary_of(words, personalized=ours, public_only=theirs), PRIVATE).outcome)
    assert least < outcomes.count("worth") / len(outcomes) <= most


@pytest.mark.parametrize(
    ("scores", "outcome", "words"),
    [
        ({"personalized": HIGH, "public_only": LOW}, "worth", "epsilon 3, the private model beats public_only by 5.00"),
        ({"personalized": LOW, "public_only": HIGH}, "not_worth", "trails public_only by 5.00"),
        ({"personalized": MIXED, "public_only": LOW}, "unproven", "within noise"),
        ({"personalized": HIGH, "public_only": LOW, "alone": HIGHER}, "not_worth", "It trails training alone"),
        ({"personalized": LOW, "public_only": LOW}, "unproven", "scores the same as public_only on every client"),
        ({"personalized": LOW, "public_only": LOW[::-1]}, "unproven", "within noise"),
        ({"personalized": HIGH, "alone": LOW}, "unknown", "needs public text"),
        ({"personalized": [0.9], "public_only": [0.1]}, "unproven", "on one client"),
        ({"words": [10, 10], "personalized": [0.2, 0.2], "public_only": [0.1, 0.1]}, "unproven", "within noise"),
        ({"task": "quadratic", "personalized": LOW, "alone": HIGH}, "worth", "beats training alone by 0.05"),
    ],
)
def test_the_verdict(scores, outcome, words):
    verdict = judge(summary_of(**scores), PRIVATE)
    assert verdict.outcome == outcome
    assert words in verdict.reason


def test_no_verdict_comes_from_a_run_without_privacy_or_from_a_coordinators_public_text():
    ahead = summary_of(personalized=HIGH, public_only=LOW)
    assert judge(ahead, NONE).outcome == judge(ahead | {"deployed": True}, PRIVATE).outcome == "unknown"


@pytest.mark.parametrize(
    ("scores", "model", "is_advised"),
    [
        ({"personalized": LOW, "public_only": HIGH}, "warm_start = false", True),
        ({"personalized": MIXED, "public_only": LOW}, "warm_start = false", True),
        ({"personalized": HIGH, "public_only": LOW}, "warm_start = false", False),
        ({"personalized": LOW, "public_only": HIGH}, "warm_start = true", False),
        ({"personalized": LOW, "public_only": HIGH}, "weights = 'earlier'", False),
        ({"personalized": LOW, "public_only": HIGH}, "not TOML", False),
        ({"task": "quadratic", "personalized": HIGH, "alone": LOW}, "warm_start = false", False),
    ],
)
def test_the_warm_start_is_advised_only_for_a_text_model_from_scratch_that_is_not_ahead(scores, model, is_advised):
    summary = summary_of(**scores)
    verdict = judge(summary, PRIVATE)
    lines = advice(verdict, summary, f"[model]\n{model}")
    assert any("warm_start" in line for line in lines) == is_advised
    assert bool(lines) == (verdict.outcome != "worth")


@pytest.mark.parametrize(("lead", "least", "most"), [(0, 0, 0.035), (0.02, 0.95, 1)])
def test_a_run_that_is_lucky_on_all_clients_at_once_is_seldom_called_worth_doing(lead, least, most):
    draw, outcomes = np.random.default_rng(0), []
    for _ in range(400):
        theirs = draw.uniform(0.1, 0.14, 20)
        ours = theirs + draw.normal(lead, 0.0015) + draw.normal(0, 0.002, 20)
        outcomes.append(judge(summary_of(personalized=ours, public_only=theirs), PRIVATE).outcome)
    assert least <= outcomes.count("worth") / len(outcomes) <= most


@pytest.mark.parametrize(
    ("evaluation", "key"),
    [
        ("clients = 4", "evaluation.clients"),
        ("clients = 100", "data.test_fraction"),
        ("holdout = 'records'", "evaluation.records"),
    ],
)
def test_an_unclear_verdict_names_the_key_that_would_score_more(evaluation, key):
    summary = summary_of(personalized=MIXED, public_only=LOW)
    assert key in " ".join(advice(judge(summary, PRIVATE), summary, f"[evaluation]\n{evaluation}"))
