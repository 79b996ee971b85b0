"""What a run with shared noise says of itself, against closed forms and Opacus."""

import json
import math

import pytest
import torch
from opacus.accountants import PRVAccountant

import fedmeta
from fedmeta.privacy.composition import compose
from fedmeta.privacy.ledger import read_spending
from fedmeta.report.wording import guarantee_rows
from fedmeta.runs.preparation import prepare
from tests.commands import run_command
from tests.privacy.reference import gaussian_epsilon, tightly_above
from tests.report.pages import Page
from tests.sharing.scenarios import GLOBAL, HONEST, SHARED, shared
from tests.support import budget, chatter, own_file, run_tiny, tiny, weights_of

UNSAMPLED = {"client.batch_size": 8}


def test_both_task_global_epsilons_are_the_gaussian_mechanisms():
    stated = fedmeta.plan(shared(UNSAMPLED)).guarantees.task_global
    assert stated.epsilon == pytest.approx(gaussian_epsilon(2 / math.sqrt(2), 1e-5))
    assert stated.epsilon_alone == pytest.approx(gaussian_epsilon(2 / math.sqrt(2 * HONEST), 1e-5))
    assert "at least 8 clients" in stated.assumes
    assert "cohort of 10, up to 1 may drop out and up to 1 may collude" in stated.assumes


@pytest.mark.slow
def test_records_are_amplified_by_their_sampling_and_never_by_the_choice_of_clients():
    def by_opacus(multiplier):
        accountant = PRVAccountant()
        accountant.history = [(multiplier, 0.5, 2)]
        return accountant.get_epsilon(1e-5, eps_error=0.002)

    stated = fedmeta.plan(shared({"data.clients": 500})).guarantees.task_global
    assert stated.epsilon == tightly_above(by_opacus(2.0))
    assert stated.epsilon_alone == tightly_above(by_opacus(2 / math.sqrt(HONEST)))


def test_global_sharing_charges_a_client_for_its_own_rounds_alone(tmp_path):
    result = run_tiny(tmp_path, GLOBAL | {"server.rounds": 3})
    stated, by_count = result.guarantees.global_, {n: gaussian_epsilon(1.5 / math.sqrt(n), 1e-5) for n in (1, 2)}
    assert [(each.sample_rate, each.compositions) for each in stated.events] == [(1, 2)]
    assert stated.epsilon == pytest.approx(by_count[2])
    assert stated.epsilon_alone == pytest.approx(gaussian_epsilon(1.5 / math.sqrt(2 * HONEST), 1e-5))
    assert result.guarantees.task_global.epsilon is result.guarantees.local.epsilon is None
    spending = read_spending(tmp_path / "ledger.sqlite")
    assert {each.participations for each in spending} == {1, 2}
    assert [each.spend.global_ for each in spending] == pytest.approx(
        [by_count[each.participations] for each in spending]
    )


@pytest.mark.slow
def test_clients_of_any_declared_size_have_one_rate_and_one_share():
    roster = prepare(shared()).federation.training
    sizes = {client: 4 * (1 + index % 5) for index, client in enumerate(roster)}
    budgets = prepare(shared(budget("task_global", 3) | {"client.nominal_records": sizes})).budgets
    assert len({(each.shared.rate, each.shared.share_deviation) for each in budgets.calibrations.values()}) == 1
    assert 2.99 < budgets.guarantees().task_global.epsilon <= 3


@pytest.mark.parametrize(("cohort", "tolerated"), [(3, (0, 1)), (9, (0, 1)), (11, (1, 2)), (30, (3, 3))])
def test_drop_outs_round_down_and_colluders_up(cohort, tolerated):
    tolerance = prepare(shared({"data.clients": 60, "server.cohort": cohort})).plan.sharing.tolerance
    assert (tolerance.dropouts, tolerance.colluders) == tolerated


def test_a_person_at_several_clients_is_refused(tmp_path):
    rows = [
        {"client": c, "person": f"{c}-{n}", "text": text}
        for c, lines in chatter().items()
        for n, text in enumerate(lines)
    ]
    data = own_file(tmp_path / "rows.jsonl", {}) | {"data.record_column": "person", "data.record_scope": "federation"}
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(fedmeta.InputError, match="who could then be in one sum"):
        fedmeta.plan(shared(data | {"data.max_clients_per_record": 2}))


@pytest.mark.slow
def test_the_file_the_plan_and_the_report_give_the_assumption_and_both_epsilons(tmp_path):
    run_tiny(tmp_path / "run", SHARED | UNSAMPLED)
    stored = json.loads((tmp_path / "run" / "privacy.json").read_text())
    assert "assumes" not in stored["local"].keys() | stored["global"].keys()
    assert json.loads(run_command(tmp_path, "plan", "run/scenario.toml", "--json").out) == stored
    printed = " ".join(run_command(tmp_path, "plan", "run/scenario.toml", COLUMNS="400").out.split())
    for text in (printed, Page(tmp_path / "run").text):
        assert stored["task_global"]["assumes"] in text
        assert f"If not, epsilon is {math.ceil(1000 * stored['task_global']['epsilon_alone']) / 1000:g}" in text


def test_the_assumption_follows_a_model_into_a_run_that_shares_nothing(tmp_path):
    parent = run_tiny(tmp_path / "parent", SHARED | {"seed": None}).guarantees.task_global
    child = run_tiny(tmp_path / "child", {"seed": None, "model.weights": tmp_path / "parent"}).guarantees
    own = child.own().task_global
    assert (own.assumes, own.epsilon_alone) == (None, None)
    assert child.task_global.assumes == parent.assumes
    assert child.task_global.epsilon == pytest.approx(parent.epsilon + own.epsilon)
    assert child.task_global.epsilon_alone == pytest.approx(parent.epsilon_alone + own.epsilon)


def test_the_ledger_of_a_users_data_adds_up_both_epsilons(tmp_path):
    data = SHARED | own_file(tmp_path / "rows.jsonl", chatter(seed=16)) | {"seed": None}
    first, second = (run_tiny(tmp_path / str(n), data | {"server.cohort": n}).guarantees for n in (5, 10))
    total = second.all_runs.task_global
    assert total.epsilon_alone == pytest.approx(first.task_global.epsilon_alone + second.task_global.epsilon_alone)
    assert "Each run that shared its noise" in total.assumes


def test_no_epsilon_is_left_where_its_delta_would_not_hold():
    both = [fedmeta.plan(tiny(each)).guarantees for each in (GLOBAL, {"privacy.protect": ["local"]})]
    total = compose(both).global_
    assert total.epsilon is not None
    assert total.assumes is not None
    assert total.epsilon_alone is None
    assert "the server is trusted" in guarantee_rows(compose(both), "a line")[-1].meaning


@pytest.mark.parametrize("changes", [SHARED, GLOBAL])
@pytest.mark.slow
def test_a_comparison_has_shared_noise_beside_own_noise(tmp_path, changes):
    changes = changes | {"model.warm_start": None, "evaluation.clients": 2}
    comparison = fedmeta.compare(tiny(changes), out=tmp_path / "all")
    assert list(comparison.arms) == ["none", "global", "task_global", "local", "shared"]
    own = {"privacy.secure_aggregation": False, "privacy.protect": ["task_global"], "model.warm_start": True}
    for arm, alone in (("shared", changes), ("task_global", changes | own)):
        assert torch.equal(weights_of(comparison.arms[arm].model), weights_of(run_tiny(tmp_path / arm, alone).model))
    assert "if enough clients are honest" in Page(tmp_path / "all").text
    stored = json.loads((tmp_path / "all" / "comparison.json").read_text())["arms"]
    assert [arm for arm, each in stored.items() if {"assumes", "epsilon_alone"} <= each.keys()] == ["shared"]


@pytest.mark.slow
def test_the_shared_arm_can_be_asked_for_by_name(tmp_path):
    arms = ["--arm", "shared", "--arm", "task-global", "--set", "client.steps=1"]
    run_tiny(tmp_path / "run")
    outcome = run_command(tmp_path, "compare", "run/scenario.toml", *arms, "--out", "arms", COLUMNS="400")
    assert "shared noise" in outcome.out
    assert "if too few clients that share noise are honest, epsilon is" in outcome.out


def test_a_run_resumes_to_the_same_model(tmp_path):
    class Interrupting(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == 2:
                raise KeyboardInterrupt

    changes = SHARED | {"privacy.secure_aggregation.masks": "real", "server.optimizer": "adam"}
    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path / "cut", changes, observer=Interrupting())
    resumed = fedmeta.run(out=tmp_path / "cut", resume=True)
    assert torch.equal(weights_of(resumed.model), weights_of(run_tiny(tmp_path / "whole", changes).model))
