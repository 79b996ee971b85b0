import dp_accounting
import pytest
import torch

import fedmeta
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.runs.preparation import prepare
from fedmeta.server.settings import EarlyStoppingSettings
from fedmeta.server.stopping import EarlyStopping
from tests.correlated.scenarios import CORRELATED
from tests.runs.outcomes import outcome
from tests.support import chatter, own_file, run_tiny, tiny, weights_of
from tests.sweep.sweeps import sweep_tiny

# No later check gains so much, so the best round is the second and the last is the sixth.
STOPS = {
    "data.validation_fraction": 0.2,
    "client.max_participations": 10,
    "server.rounds": 10,
    "server.early_stopping": {"every": 2, "patience": 2, "min_gain": 100.0},
    "evaluation.clients": 20,
}
GLOBAL = {"privacy.protect": ["global"], "server.quorum": 1}


def test_patience_counts_the_checks_since_the_last_gain():
    weights = torch.zeros(1)
    stopping, stopped = EarlyStopping(EarlyStoppingSettings(patience=3, min_gain=0.1), 100, weights), []
    for round_, loss in enumerate([None, 5.0, 6.0, 4.95, 4.0, 4.5, None, 3.95], start=1):
        weights.fill_(round_)
        stopping.check(round_, loss)
        stopped.append(stopping.has_stopped)
    stopping.restore_best()
    assert (stopped, stopping.best, weights.item()) == ([False] * 7 + [True], (5, 4.0), 5)


@pytest.mark.slow
@pytest.mark.parametrize("score", ["personalized", "meta"])
def test_it_keeps_the_best_model_by_the_loss_of_validation_clients(tmp_path, score):
    stopped = run_tiny(tmp_path / "stopped", STOPS | {"server.early_stopping.score": score})
    short = STOPS | {"server.early_stopping": False, "server.rounds": 2}
    on_test, on_validation = (
        run_tiny(tmp_path / each, short | {"evaluation.group": each}) for each in ("test", "validation")
    )
    stop = stopped.metrics["early_stopping"]
    assert (stopped.metrics["rounds"], stop["best_round"]) == (6, 2)
    assert [entry["round"] for entry in stopped.history if "early_stopping" in entry] == [2, 4, 6]
    assert stop["best_loss"] == on_validation.metrics["loss"][score] != on_test.metrics["loss"][score]
    assert torch.equal(weights_of(fedmeta.load_model(stopped.folder)), weights_of(on_test.model))
    assert stopped.metrics["loss"] == on_test.metrics["loss"]
    assert "early_stopping" not in on_test.metrics


@pytest.mark.slow
def test_it_reports_what_is_unspent_and_states_the_whole_plans_guarantee(tmp_path):
    result, plan = (
        run_tiny(tmp_path, STOPS | GLOBAL),
        fedmeta.plan(tiny(STOPS | GLOBAL | {"server.early_stopping": None})),
    )
    whole, spent = (dp_accounting.get_epsilon_gaussian(1.5 / rounds**0.5, 1e-5) for rounds in (10, 6))
    stop, charged = result.metrics["early_stopping"], sum(len(entry["cohort"]) for entry in result.history)
    assert list(result.guarantees.items()) == list(plan.guarantees.items())
    assert "the validation clients, whose loss chose the model" in (tmp_path / "privacy.json").read_text()
    assert result.guarantees.global_.epsilon == pytest.approx(whole)
    assert stop["unspent_epsilon"] == {"task_global": None, "local": None, "global": pytest.approx(whole - spent)}
    assert (stop["unspent_rounds"], stop["unspent_participations"]) == (4, 10 * plan.training_clients - charged)
    page = fedmeta.write_report(tmp_path).read_text()
    assert all(
        words in page for words in ("after 6 of 10 rounds", "Left unspent: 4 rounds", "So are the validation clients")
    )
    assert "of the whole plan" in page


@pytest.mark.slow
def test_a_run_that_reaches_its_last_round_is_scored_at_its_best(tmp_path):
    result = run_tiny(tmp_path, STOPS | {"server.early_stopping.patience": 9, "evaluation.group": "validation"})
    stop = result.metrics["early_stopping"]
    assert (result.metrics["rounds"], stop["unspent_rounds"]) == (10, 0)
    assert result.metrics["loss"]["personalized"] == stop["best_loss"] != result.history[-1]["loss"]["personalized"]


@pytest.mark.slow
@pytest.mark.parametrize("round_", [3, 5, 6])
def test_it_resumes_to_the_same_stop_and_a_stopped_run_stays_stopped(tmp_path, monkeypatch, round_):
    class Crash(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == round_:
                raise KeyboardInterrupt

    monkeypatch.setattr("fedmeta.server.checkpoint._WORK_PER_SAVE", 0)
    whole = outcome(run_tiny(tmp_path / "whole", CORRELATED | STOPS).folder)
    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path / "run", CORRELATED | STOPS, observer=Crash())
    with pytest.raises(fedmeta.InputError, match=r"cannot resume: evaluation\.steps"):
        fedmeta.run(out=tmp_path / "run", resume=True, overrides={"evaluation.steps": 9})
    for _ in range(2):
        assert outcome(fedmeta.run(out=tmp_path / "run", resume=True).folder) == whole
        assert not (tmp_path / "run/secret").exists()


@pytest.mark.slow
@pytest.mark.parametrize("as_an_arm", [False, True])
def test_no_later_run_may_train_on_the_clients_that_decided_a_stop(tmp_path, as_an_arm):
    settings = STOPS | own_file(tmp_path / "chat.jsonl", chatter(40)) | {"seed": None}
    if as_an_arm:
        fedmeta.compare(tiny(settings), out=tmp_path / "run", arms="task_global")
    else:
        run_tiny(tmp_path / "run", settings)
    later = settings | {"server.early_stopping": None}
    assert "selecting_data_trains" not in fedmeta.plan(tiny(later)).guarantees.reasons
    assert "selecting_data_trains" in fedmeta.plan(tiny(later | {"data.validation_fraction": 0.1})).guarantees.reasons


@pytest.mark.slow
def test_a_sweep_does_not_take_unspent_rounds_for_lost_ones(tmp_path):
    (trial,) = sweep_tiny(tmp_path, {}, STOPS).trials
    assert (trial.summary["rounds"], trial.lost_rounds) == (6, 0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.validation_fraction": 0.0}, r"raise data\.validation_fraction"),
        ({"evaluation.holdout": "records"}, "every client trains"),
        ({"server.early_stopping": 3}, "true, false or a table"),
    ],
)
def test_it_is_refused_where_no_validation_client_could_decide(changes, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        prepare(tiny(STOPS | changes))


def test_a_deployment_refuses_it():
    with pytest.raises(fedmeta.InputError, match="a coordinator holds none"):
        DeployedStudy("first", tiny(STOPS | {"seed": None}), None)


def test_it_is_refused_where_a_person_who_trains_may_also_validate():
    people = {"data.record_column": "record", "data.record_scope": "federation", "data.max_clients_per_record": 2}
    with pytest.raises(fedmeta.InputError, match="would decide the stop at another"):
        tiny(STOPS | people)
