"""`compare`, `sweep`, `spent` and `audit`."""

import csv
import json

import numpy as np
import pytest

import fedmeta
from fedmeta.errors import InputError
from fedmeta.models.pretrained import tuning
from fedmeta.models.pretrained.files import files_of
from fedmeta.models.pretrained.passes import Pass
from fedmeta.runs.tasks import federation_of, task_of
from fedmeta.studies.auditing.canaries import trap
from fedmeta.training.plugins import clipping
from tests.classification.notes import KINDS, encoding, notes, scenario_on
from tests.classification.test_reports import page_of, printed
from tests.commands import run_command
from tests.support import budget, weights_of

pytestmark = pytest.mark.slow

SECRET = {"seed": None, "server.rounds": 1}
OWN_NOISE = {"privacy.secure_aggregation": False}


def test_arms_score_the_same_texts_beside_one_set_of_baselines_and_their_budgets_add(tmp_path):
    scenario = scenario_on(tmp_path, None, SECRET)
    found = fedmeta.compare(scenario, out=tmp_path / "out", arms=["task_global", "shared"])
    arms = found.arms.values()
    assert len({each.metrics["scored_words"] for each in arms}) == 1
    for name in ("alone", "majority"):
        assert {each.metrics["macro_f1"][name] for each in arms} == {found.baselines["macro_f1"][name]}
    total = pytest.approx(sum(each.guarantees.task_global.epsilon for each in arms))
    assert fedmeta.spent(scenario).total.task_global.epsilon == found.all_runs.task_global.epsilon == total
    assert json.loads((found.folder / "comparison.json").read_text())["arms"]["shared"]["auc"]["meta"] is not None


def test_the_ledger_adds_runs_on_the_same_texts_under_other_labels_or_another_task(tmp_path):
    rows, quick = [row | {"urgent": len(row["text"]) % 2} for row in notes()], SECRET | {"evaluation.clients": 0}
    others = [{}, {"task.labels": [0, 1], "data.label_column": "urgent"}, {"task": None}]
    runs = [
        fedmeta.run(scenario_on(tmp_path, rows, quick | each), out=tmp_path / str(number))
        for number, each in enumerate(others)
    ]
    assert runs[-1].guarantees.all_runs.task_global.epsilon == pytest.approx(
        sum(each.guarantees.task_global.epsilon for each in runs)
    )
    assert "over 3 runs with secret noise" in printed(tmp_path, "spent", rows)


def test_each_trial_is_the_run_of_its_own_model_and_window_and_a_loss_ranks_them(tmp_path, encoder_of):
    common = dict.fromkeys(("model.embedding", "model.hidden", "data.public")) | {"server.rounds": 1}
    common |= {"data.public_clients": ["site-0"], "model.warm_start": False, "evaluation.baselines": []}
    models = [{"pretrained": encoder_of("bert")}, {"embedding": 8, "hidden": 8}]
    changes = {"sweep.grid": {"model": models, "data.window": [4, 12]}, "sweep.metric": "loss.meta"}
    found = fedmeta.sweep(scenario_on(tmp_path, notes(sites=5), common | changes), out=tmp_path / "out")
    for trial in found.trials:
        own = {"evaluation.group": "validation", **trial.trial.setting.others}
        alone = fedmeta.run(scenario_on(tmp_path, notes(sites=5), common | own), out=tmp_path / trial.folder.name)
        assert weights_of(fedmeta.load_model(trial.folder)).equal(weights_of(alone.model))
        assert trial.score == alone.metrics["loss"]["meta"]
    assert found.cost.task_global.epsilon == pytest.approx(4 * alone.guarantees.task_global.epsilon)


@pytest.mark.parametrize("metric", ["macro_f1.personalized", "auc.meta"])
def test_the_highest_macro_f1_or_auc_wins(tmp_path, encoder_of, metric):
    changes = encoding(encoder_of("bert")) | {"sweep.grid": {"model.rank": [1, 2]}, "sweep.metric": metric}
    terminal = printed(tmp_path, "sweep", None, changes, "--out", "out")
    rows = list(csv.DictReader((tmp_path / "out/trials.csv").read_text().splitlines()))
    assert "perplexity.meta" not in rows[0]
    assert run_command(tmp_path, "report", "out").status == 0
    best = f"Best {metric}: {max(float(row[metric]) for row in rows):.4g} "
    assert best in terminal
    assert best in page_of(tmp_path / "out").text


@pytest.mark.parametrize(("metric", "changes"), [("top3_accuracy.meta", {}), ("auc.meta", {"task": None})])
def test_a_metric_of_another_task_is_refused(tmp_path, metric, changes):
    changes = changes | {"sweep.grid": {"server.rounds": [1, 2]}, "sweep.metric": metric}
    with pytest.raises(InputError, match="this task is scored by"):
        fedmeta.sweep(scenario_on(tmp_path, None, changes), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["lstm", "encoder"])
def test_public_trials_are_free_and_owe_nothing_to_a_private_row(tmp_path, encoder_of, model):
    public = [f"site-{each}" for each in range(4)]
    changes = encoding(encoder_of("bert")) if model == "encoder" else {"data.public": None}
    changes |= {"data.public_clients": public, "sweep.clients": "public", "sweep.grid": {"server.rounds": [1]}}
    rows = notes(sites=6, each=40)
    changed = [row if row["client"] in public else row | {"text": "secret words", "label": "skin"} for row in rows]
    first, second = (
        fedmeta.sweep(scenario_on(tmp_path, each, changes), out=tmp_path / name)
        for name, each in (("first", rows), ("second", changed))
    )
    assert first.cost.is_free
    assert first.trials[0].summary["loss"] == second.trials[0].summary["loss"]
    assert "warm_start = false" in (first.trials[0].folder / "scenario.toml").read_text()
    assert not fedmeta.spent().entries


def audit(folder, name="task_global", changes=None, trials=60):
    one_step = {"client.steps": 1, "client.batch_size": 40, "client.max_participations": 1, "server.rounds": 1}
    private = OWN_NOISE | budget(name, 8.0) | {"privacy.protect": [name], "server.cohort": 4}
    return fedmeta.audit(scenario_on(folder, None, one_step | private | (changes or {})), trials=trials)


def audited_task(folder, changes):
    scenario = scenario_on(folder, None, changes)
    return task_of(scenario, federation_of(scenario)).for_audit()


@pytest.mark.parametrize("multiple", [False, True])
def test_the_canary_passes_the_clip_whichever_label_the_first_weights_favour(tmp_path, multiple):
    task = audited_task(tmp_path, {"task.multiple": multiple})
    for seed in range(6):
        assert float(trap(task, 1.0, seed)[1].norm()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_stand_in_is_of_the_same_kind_and_tuning(tmp_path, encoder_of, kind):
    for tune in ("lora", "bias", "embedding", "all"):
        small = audited_task(tmp_path, encoding(encoder_of(kind), tune=tune))
        assert (files_of(small.base).config.model_type, small.model.tune) == (kind, tune)
        assert small.count_parameters() < 3000
        assert float(trap(small, clip=100, seed=1)[1].norm()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "kind", "tune"),
    [
        ("task_global", {"model.name": "transformer", "task.multiple": True}, None, None),
        ("task_global", {"privacy.secure_aggregation": True}, None, None),
        ("local", {}, None, None),
        ("global", {}, None, None),
        ("task_global", {"client.windows": 2}, "roberta", "lora"),
        ("task_global", {"privacy.task_global.clip": 1.0}, "bert", "head"),
        ("task_global", {"privacy.secure_aggregation": True}, "distilbert", "lora"),
        ("local", {}, "bert", "embedding"),
        ("global", {}, "xlm-roberta", "bias"),
    ],
    ids=str,
)
def test_a_sound_mechanism_passes_though_the_attack_bites(tmp_path, encoder_of, name, changes, kind, tune):
    model = encoding(encoder_of(kind), tune=tune, precision="auto") if kind else {}
    found = audit(tmp_path, name, changes | model, trials=100)
    assert found.passed
    assert found.mechanisms[name].lower_bound > 0.25 * found.mechanisms[name].claimed_epsilon
    assert ("gradient path (fast)" in found.method) == bool(kind)
    assert ("clip, so that is lowered" in found.method) == (tune == "head")


@pytest.mark.parametrize("tune", [None, "lora", "head"])
def test_the_audit_fails_if_records_are_not_clipped(tmp_path, encoder_of, monkeypatch, tune):
    monkeypatch.setattr(clipping, "clip_factors", lambda norms, clip: np.ones_like(norms, np.float32))
    model = encoding(encoder_of("bert"), tune=tune) if tune else {}
    found = audit(tmp_path, changes=model | budget("task_global", 2.0)).mechanisms["task_global"]
    assert found.lower_bound > found.claimed_epsilon


def test_the_audit_fails_if_packed_texts_see_each_other(tmp_path, encoder_of, monkeypatch):
    monkeypatch.setattr(tuning, "Pass", lambda lengths, *rest: Pass([sum(lengths)] if lengths[4:] else lengths, *rest))
    found = audit(tmp_path, changes=encoding(encoder_of("bert")), trials=50)
    assert not found.passed
    assert "see each other" in found.mechanisms["task_global"].faults[0]
