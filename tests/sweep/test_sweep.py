import json
import sys

import pytest
import torch

import fedmeta
from fedmeta.cli.main import main
from fedmeta.errors import InputError
from fedmeta.runs.tasks import federation_of
from fedmeta.scenario.loading import scenario_to_toml
from tests.support import chatter, own_file, run_tiny, tiny
from tests.sweep.sweeps import EPSILON, OPTIMIZER, QUADRATIC, RATE, TEXT, rows_of, sweep_tiny


def test_a_trial_is_the_run_of_its_settings_on_validation_clients(tmp_path):
    sweep = sweep_tiny(tmp_path / "sweep", {"seeds": [3, 4], "grid": {"client.steps": [1]}}, TEXT)
    alone = run_tiny(tmp_path / "run", TEXT | {"seed": 4, "client.steps": 1, "evaluation.group": "validation"})
    assert sweep.metric == "accuracy.personalized"
    assert sweep.trials[1].summary["scored"] == "validation clients"
    assert sweep.trials[1].loss == alone.metrics["loss"]["personalized"] != sweep.trials[0].loss
    rows = rows_of(sweep.folder / "trials.csv")
    assert [(row["seed"], float(row["score"])) for row in rows] == [(str(e.trial.seed), e.score) for e in sweep.trials]
    assert [row["trials"] for row in rows_of(sweep.folder / "means.csv")] == ["2"]


def test_protocol_a_carries_the_best_rate_and_every_trial_repeats_the_cost_of_both_stages(tmp_path):
    table = {"protocol": "A", "grid": {EPSILON: [1, 4, 9]}, "rates": {"sgd": [1e-6, 0.1, 30]}}
    sweep = sweep_tiny(tmp_path, table, QUADRATIC | {"sweep.metric": "loss.meta"})
    assert [(each.trial.setting.epsilon, each.trial.setting.rate) for each in sweep.trials[3:]] == [(1, 0.1), (9, 0.1)]
    assert fedmeta.load_scenario(sweep.trials[-1].folder / "scenario.toml").client.learning_rate == 0.1
    files = [json.loads((each.folder / "privacy.json").read_text()) for each in sweep.trials]
    total = sum(each["task_global"]["epsilon"] for each in files)
    assert total == pytest.approx(3 * 4 + 1 + 9, rel=0.01)
    stored = json.loads((tmp_path / "sweep.json").read_text())
    assert (stored["version"], stored["study"]["task_global"]["epsilon"]) == (1, pytest.approx(total))
    assert all(each["study"] == stored["study"] for each in files)
    assert {path.name for path in tmp_path.glob("*.svg")} == {"score_by_epsilon.svg", "score_by_rate.svg"}


def test_trials_with_other_public_clients_share_no_guarantee(tmp_path):
    sweep = sweep_tiny(tmp_path, {"grid": {"data.public_fraction": [0.1, 0.4]}})
    assert sweep.cost.task_global.epsilon is None
    assert any("share no guarantee" in each for each in sweep.warnings)


def test_without_seeds_each_trial_has_its_own_secret_noise(tmp_path):
    sweep = sweep_tiny(tmp_path, {"repeats": 2}, QUADRATIC | {"seed": None})
    assert sweep.trials[0].score != sweep.trials[1].score
    assert json.loads((sweep.trials[0].folder / "privacy.json").read_text())["noise"] == "secret"


def test_public_tuning_is_free_and_does_not_depend_on_private_text(tmp_path):
    texts, results = chatter(clients=30), []
    data = TEXT | own_file(tmp_path / "chat.jsonl", texts)
    public = federation_of(tiny(data)).public
    for name, private in (("first", texts), ("second", chatter(clients=30, records=9, seed=1))):
        own_file(tmp_path / "chat.jsonl", private | {client: texts[client] for client in public})
        results.append(sweep_tiny(tmp_path / name, {"clients": "public"}, data))
    first, second = (each.trials[0] for each in results)
    assert first.loss == second.loss is not None
    assert first.summary["clients"] == len(public)
    assert [(total.epsilon, total.delta) for _, total in results[0].cost.items()] == [(0, 0)] * 3


def test_public_tuning_refuses_a_warm_start(tmp_path):
    with pytest.raises(InputError, match="warm_start has trained on"):
        sweep_tiny(tmp_path, {"clients": "public"}, TEXT | {"data.public_fraction": 0.3, "model.warm_start": True})


def test_public_tuning_splits_the_public_clients_of_a_convex_task_too(tmp_path):
    data = QUADRATIC | {"data.clients": 80, "data.public_fraction": 0.4}
    (trial,) = sweep_tiny(tmp_path, {"clients": "public"}, data).trials
    public = len(federation_of(tiny(data)).public)
    assert trial.summary["groups"]["validation"] == public // 4
    assert trial.summary["clients"] == public


@pytest.mark.parametrize(("data", "key"), [(QUADRATIC, RATE), (TEXT, RATE), (TEXT, "server.learning_rate")])
def test_a_diverged_trial_is_the_worst_and_stops_nothing(tmp_path, data, key):
    sweep = sweep_tiny(tmp_path, {"grid": {key: [0.1, 1e38]}}, data | {"privacy.protect": []})
    assert [row["diverged"] for row in rows_of(tmp_path / "trials.csv")] == ["False", "True"]
    assert sweep.analysis.winners[0].setting == sweep.trials[0].trial.setting


def test_under_global_privacy_a_score_does_not_show_whether_an_update_was_valid(tmp_path):
    """One client's data can spoil its update, and must not thereby change the winner."""
    settings = QUADRATIC | {"privacy.protect": ["global"]}
    still, spoilt = sweep_tiny(tmp_path, {"grid": {RATE: [1e-30, 1e30]}}, settings).trials
    assert spoilt.summary["client_updates"] < still.summary["client_updates"]
    assert spoilt.score == still.score is not None


def test_text_that_looks_like_a_formula_stays_text(tmp_path):
    rows = [{"client": client, "=1+1": line} for client, lines in chatter().items() for line in lines]
    data = TEXT | own_file(tmp_path / "chat.jsonl", {})
    (tmp_path / "chat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sweep_tiny(tmp_path / "out", {"grid": {"data.text_column": ["=1+1"]}}, data)
    assert rows_of(tmp_path / "out" / "trials.csv")[0]["data.text_column"] == "'=1+1"


@pytest.mark.slow
def test_ray_gives_the_same_table_as_one_process_with_an_optimizer_class_too(tmp_path):
    class Local(torch.optim.SGD):
        """No worker can import it."""

    table = {"grid": {OPTIMIZER: ["signsgd", Local], RATE: [0.1, 0.2]}}
    for workers in (0, 2):
        sweep_tiny(tmp_path / str(workers), table, QUADRATIC | {"simulation.workers": workers})
    assert rows_of(tmp_path / "2" / "trials.csv") == rows_of(tmp_path / "0" / "trials.csv")
    assert rows_of(tmp_path / "2" / "trials.csv")[-1][OPTIMIZER] == "Local"


def test_the_command_prints_slopes_and_cost_and_resumes_from_its_folder(tmp_path, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedmeta", "sweep", *arguments, "--out", str(tmp_path / "out")])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, " ".join(capsys.readouterr().out.split())

    (tmp_path / "tiny.toml").write_text(scenario_to_toml(tiny(QUADRATIC)))
    first = str(tmp_path / "tiny.toml"), "--set", f"sweep.grid.{EPSILON}=[1, 4]"
    status, out = command(*first)
    assert status == 0
    assert "Log-log slopes" in out
    assert "All 2 trials read the same clients" in out
    assert command("--resume") == (0, out)
    assert command(*first)[0] == 2
