import json
import math

import numpy as np
import pytest
import torch

import fedmeta
from fedmeta.cli.comparison_tables import show_comparison
from fedmeta.cli.run_tables import show_run
from fedmeta.runs.tasks import federation_of
from tests.convex.problems import SOURCES, convex
from tests.support import run_tiny, weights_of

SCORED = {"evaluation.clients": 3, "evaluation.baselines": ["alone", "unigram"]}


def test_reptile_with_average_iterates_and_a_falling_step_matches_a_plain_loop(tmp_path):
    client = {"steps": 2, "learning_rate": 0.5, "batch_size": 10, "nominal_records": 10, "release": "average"}
    scenario = convex("quadratic", {"privacy.protect": [], "client": client, "server.schedule": "inverse"})
    result, federation = fedmeta.run(scenario, out=tmp_path), federation_of(scenario)
    start = np.zeros(5)
    for entry in result.history:
        means = [federation.records(name).windows.mean(0) for name in entry["cohort"]]
        # The two iterates go a half and three quarters of the way to a client's mean.
        start += (0.5 + 0.75) / 2 * (np.mean(means, 0) - start) / entry["round"]
    np.testing.assert_allclose(weights_of(result.model), start, atol=1e-6)


def test_quadratic_scores_match_their_closed_forms(tmp_path):
    rate = 0.3
    scenario = convex("quadratic", SCORED | {"evaluation.learning_rate": rate})
    result, federation = fedmeta.run(scenario, out=tmp_path), federation_of(scenario)

    def risk(start, left):
        risks = []
        for client in federation.test[:3]:
            mean = federation.records(client).windows[:8].mean(0)
            weights = mean + left * (start - mean)
            risks.append(np.square(weights - federation.optimum(client)).sum() / 2)
        return np.mean(risks)

    def alone(client):
        points, optimum = federation.records(client).windows[:8], federation.optimum(client)
        signal, noise = optimum @ optimum, points.var(0, ddof=1).sum() / 8
        return np.square(points.mean(0) * signal / (signal + noise) - optimum).sum() / 2

    meta = weights_of(result.model).numpy()
    expected = {"meta": risk(meta, 1), "personalized": risk(meta, (1 - rate) * (1 - rate / 2))}
    expected["alone"] = np.mean([alone(client) for client in federation.test[:3]])
    assert {name: loss for name, loss in result.metrics["loss"].items() if loss} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("source", SOURCES)
def test_the_folder_holds_a_loadable_model_and_a_report_and_no_tokenizer(tmp_path, source, capsys):
    result = fedmeta.run(convex(source, SCORED), out=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["task"], summary["generated"], summary["data"]) == (source, True, f"generated {source}")
    assert all(summary["loss"][name] > 0 for name in ("meta", "personalized", "alone"))
    assert {value for key in ("accuracy", "top3_accuracy", "perplexity") for value in summary[key].values()} == {None}
    assert not (tmp_path / "tokenizer.json").exists()
    assert torch.equal(fedmeta.load_model(tmp_path).weight, result.model.weight)
    assert fedmeta.plan(tmp_path / "scenario.toml").guarantees == result.guarantees

    show_run(result)
    for shown in (capsys.readouterr().out, fedmeta.write_report(tmp_path).read_text()):
        assert "Excess risk" in shown
        assert f"{summary['loss']['alone']:.4g}" in shown
        assert "top-1" not in shown


def test_updates_are_counted_in_bytes(tmp_path, capsys):
    result = fedmeta.run(convex("logistic"), out=tmp_path)
    assert [(entry["bytes_sent"], entry["rows_sent"]) for entry in result.history] == [(4 * 5 * 4, None)] * 3
    assert (result.metrics["bytes_sent"], result.metrics["rows_sent"]) == (3 * 4 * 5 * 4, None)
    show_run(result)
    assert "averaging 20 bytes." in capsys.readouterr().out


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path):
    class Interrupter(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == 2:
                raise KeyboardInterrupt

    whole = fedmeta.run(convex("logistic"), out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fedmeta.run(convex("logistic"), out=tmp_path / "cut", observer=Interrupter())
    with pytest.raises(fedmeta.InputError, match=r"data\.spread was 0\.3"):
        fedmeta.run(out=tmp_path / "cut", resume=True, overrides={"data.spread": 0.4})
    assert torch.equal(fedmeta.run(out=tmp_path / "cut", resume=True).model.weight, whole.model.weight)


def test_compare_shows_each_arms_excess_risk(tmp_path, capsys):
    comparison = fedmeta.compare(convex("quadratic", SCORED), out=tmp_path)
    show_comparison(comparison)
    shown, stored = capsys.readouterr().out, json.loads((tmp_path / "comparison.json").read_text())
    assert f"{comparison.baselines['loss']['alone']:.4g}" in shown
    for arm, result in comparison.arms.items():
        assert stored["arms"][arm]["loss"] == result.metrics["loss"]
        assert f"{result.metrics['loss']['personalized']:.4g}" in shown


def test_one_client_trains_and_is_scored_on_held_back_records(tmp_path):
    overrides = {
        "data.clients": 1,
        "data.records": 2000,
        "client": {"steps": 100, "batch_size": 64, "nominal_records": 2000, "learning_rate": 0.1},
        "privacy.task_global.clip": 5.0,
        "evaluation": {"holdout": "records", "records": 200, "clients": 1, "steps": 0},
    }
    loss = fedmeta.run(convex("quadratic", overrides), out=tmp_path).metrics["loss"]
    # The start, at zero, has a risk of about a half.
    assert loss["meta"] == loss["personalized"] < 0.05


@pytest.mark.parametrize("source", SOURCES)
def test_a_score_that_diverges_is_null(tmp_path, source):
    overrides = SCORED | {"evaluation.learning_rate": 3e38, "evaluation.steps": 40, "data.dimension": 400}
    loss = fedmeta.run(convex(source, overrides), out=tmp_path).metrics["loss"]
    assert loss["personalized"] is None
    assert loss["meta"] > 0


def test_the_loss_of_a_text_run_is_the_log_of_its_perplexity(tmp_path):
    metrics = run_tiny(tmp_path, {"evaluation.clients": 2}).metrics
    for name in ("meta", "personalized"):
        assert metrics["loss"][name] == pytest.approx(math.log(metrics["perplexity"][name]))
