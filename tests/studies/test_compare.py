import json
import math

import pytest
import torch

import fedmeta
from fedmeta.privacy.composition import study_cost
from tests.support import run_tiny, tiny, weights_of

SCORED = {"evaluation.clients": 3, "evaluation.baselines": ["unigram"]}


def test_each_arm_is_the_run_of_its_own_mechanism_and_settings(tmp_path):
    scenario = tiny(SCORED | {"compare.local.client.learning_rate": 3.0})
    comparison = fedmeta.compare(scenario, out=tmp_path / "all")
    assert list(comparison.arms) == ["none", "global", "task_global", "local"]
    for arm, result in comparison.arms.items():
        changes = {
            "privacy.protect": [] if arm == "none" else [arm],
            "client.learning_rate": 3 if arm == "local" else 1,
        }
        alone = run_tiny(tmp_path / arm, SCORED | changes)
        assert torch.equal(weights_of(result.model), weights_of(alone.model))
        assert comparison.baselines["accuracy"]["unigram"] == alone.metrics["accuracy"]["unigram"]
    stored = json.loads((tmp_path / "all" / "comparison.json").read_text())
    assert stored["arms"]["local"]["accuracy"] == result.metrics["accuracy"]
    assert [total.epsilon for _, total in comparison.cost.items()] == [None] * 3


def test_every_arms_privacy_file_repeats_the_cost_of_all_arms(tmp_path):
    comparison = fedmeta.compare(tiny(), out=tmp_path, arms=["local", "task_global"])
    files = [json.loads((tmp_path / arm / "privacy.json").read_text()) for arm in comparison.arms]
    total = sum(each["task_global"]["epsilon"] for each in files)
    for each in files:
        assert each["study"]["trials"] == 2
        assert (each["study"]["task_global"]["epsilon"], each["study"]["task_global"]["delta"]) == (total, 2e-5)
        assert each["study"]["local"]["epsilon"] is each["study"]["global"]["epsilon"] is None


def test_mixed_neighbours_add_up_under_the_kind_that_all_cover():
    own, implied, capped = (
        fedmeta.plan(tiny(changes)).guarantees
        for changes in ({"privacy.protect": ["global"]}, {"privacy.protect": ["local"]}, {"data.max_records": 5})
    )
    total = study_cost([own, implied]).global_
    assert total.neighbours == "client_data_replaced"
    assert total.epsilon == pytest.approx(2 * own.global_.epsilon + implied.local.epsilon)
    assert total.delta == pytest.approx(1e-5 * (2 + math.exp(own.global_.epsilon)))
    assert study_cost([implied, capped]).task_global.neighbours == "record_replaced_by_blank"


@pytest.mark.parametrize(
    ("changes", "arms", "cause"),
    [
        ({"client.nominal_records": "actual"}, None, r"compare\.global.*keeps it secret"),
        ({"privacy.global.adaptive.quantile": 0.5}, None, "too small for adaptive clipping"),
        ({}, ["central"], "'central' is not an arm"),
        ({}, "central", "'central' is not an arm"),
    ],
)
def test_an_impossible_arm_is_refused_before_any_arm_trains(tmp_path, changes, arms, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        fedmeta.compare(tiny(changes), out=tmp_path / "out", arms=arms)
    assert not (tmp_path / "out").exists()


def test_a_run_is_not_refused_over_an_arm_that_it_does_not_use():
    scenario = tiny({"client.nominal_records": "actual", "compare.local.client.steps": 3})
    assert scenario.client.nominal_records == "actual"


def test_adafest_stays_with_the_task_global_arm(tmp_path):
    comparison = fedmeta.compare(tiny({"client.adafest.threshold": 1.0}), out=tmp_path, arms=["none", "task_global"])
    assert [result.metrics["rows_sent"] is None for result in comparison.arms.values()] == [True, False]
