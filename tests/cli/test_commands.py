import json
import subprocess
import sys
from importlib.metadata import version

import pytest

import fedmeta
from fedmeta.report.wording import format_epsilon
from tests.support import contents


def test_run_applies_each_set_and_shows_progress_scores_and_epsilon(command, tmp_path):
    outcome = command("run", "tiny.toml", "--set", "server.rounds=2", "--set", "evaluation.clients=2")
    (folder,) = (tmp_path / "runs").iterdir()
    epsilon = json.loads((folder / "privacy.json").read_text())["task_global"]["epsilon"]
    assert outcome.status == 0
    assert f"round 2/2 epsilon spent: task-global {format_epsilon(epsilon)}" in outcome.out
    for text in ("generated", "meta-model, personalized", "NOT publishable", f"runs/{folder.name}"):
        assert text in outcome.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "tiny.toml", "--set", "server.round=2"], "did you mean server.rounds?"),
        (["run", "tiny.toml", "--set", "privacy.local.clip=-1"], "privacy.local.clip is -1; it must be"),
        (["run", "tiny.toml", "--set", "server.rounds"], "--set takes KEY=VALUE"),
        (["run", "absent.toml"], "cannot read the scenario absent.toml"),
        (["run", "--set", "data.source=absent.jsonl", "--out", "new"], "absent.jsonl does not exist"),
        (["run", "tiny.toml", "--out", "."], "is not empty"),
        (["run", "tiny.toml", "--out", "tiny.toml"], "tiny.toml is a file"),
        (["run", "tiny.toml", "--out", "tiny.toml/run"], "cannot write to the folder"),
        (["run", "tiny.toml", "--resume"], "--resume needs --out"),
        (["run", "tiny.toml", "--resume", "--out", "new"], "new holds no run"),
        (["run", "--resume", "mistyped"], "mistyped holds no run"),
        (["run", "."], "is a folder, and a scenario is a TOML file; did you mean tiny.toml?"),
        *(([name, "notes.csv"], "name your data there") for name in ("run", "plan", "compare", "sweep", "audit")),
        (["init", "tiny.toml"], "cannot create tiny.toml: File exists"),
        (["report", "."], "holds no run"),
    ],
)
def test_bad_input_exits_2_names_the_cause_and_writes_nothing(command, tmp_path, arguments, cause):
    before = contents(tmp_path)
    outcome = command(*arguments)
    assert outcome.status == 2
    assert cause in outcome.err
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == list(before)


def test_a_folder_that_holds_another_run_is_left_alone_unless_resumed(command, tmp_path):
    command("run", "tiny.toml", "--out", "first")
    before = contents(tmp_path)
    outcome = command("run", "tiny.toml", "--out", "first", "--set", "seed=1")
    assert outcome.status == 2
    assert "first holds another run" in outcome.err
    assert contents(tmp_path) == before
    assert command("run", "--out", "first", "--resume").status == 0
    assert command("run", "--resume", "first").status == 0
    assert all("did you mean first/scenario.toml?" in command(name, "first").err for name in ("run", "data"))


def test_init_writes_a_protected_scenario_with_no_seed(command):
    assert command("init").status == 0
    scenario = fedmeta.load_scenario("scenario.toml")
    assert scenario.seed is None
    assert scenario.privacy.protect


def test_a_scenario_that_lies_here_unnamed_is_pointed_out(command):
    small = ("--json", "--set", "data.clients=30", "--set", "data.vocabulary=60")
    assert command("data", *small).err == ""
    command("init")
    outcome = command("data", *small)
    assert "scenario.toml is not read unless you name it" in outcome.err
    assert json.loads(outcome.out)["clients"] == 30


def test_the_version_the_short_help_and_the_public_names_can_be_found(command):
    assert command("--version").out == f"fedmeta {version('fedmeta')}"
    assert command("run", "-h").out == command("run", "--help").out
    assert set(fedmeta.__all__) <= set(dir(fedmeta))
    assert all(getattr(fedmeta, name) for name in dir(fedmeta))


def test_report_rebuilds_the_page_of_a_finished_run_only(command, tmp_path):
    command("run", "tiny.toml", "--out", "run")
    report = tmp_path / "run" / "report.html"
    report.unlink()
    assert command("report", "run").status == 0
    assert "What the clients have spent" in report.read_text()
    (tmp_path / "run" / "summary.json").unlink()
    outcome = command("report", "run")
    assert outcome.status == 2
    assert "unfinished or damaged" in outcome.err


def test_help_imports_none_of_torch_flower_and_ray():
    arguments = [sys.executable, "-X", "importtime", "-m", "fedmeta", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "flwr", "ray"}


@pytest.mark.parametrize(("epsilon", "shown"), [(9.2, "9.2"), (9.20001, "9.201"), (1000.0, "1000"), (None, "none")])
def test_a_printed_epsilon_is_never_rounded_down(epsilon, shown):
    assert format_epsilon(epsilon) == shown
