import csv
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import fedmeta
from fedmeta.data.federation.sketch import MARKS, sketch_of
from fedmeta.runs.lineage.data_ledger import ledger_path
from fedmeta.scenario.loading import scenario_to_toml
from tests.commands import run_command
from tests.lineage.people import TWO_TRIALS, child_of, epsilon, messages, published
from tests.support import contents, own_file, run_tiny, tiny


def total(settings):
    """Of the runs so far, since a seeded plan adds nothing."""
    return fedmeta.plan(tiny(settings | {"seed": 0})).guarantees.all_runs


def test_separate_runs_add_up_and_a_plan_writes_nothing(tmp_path, private):
    state = Path(os.environ["XDG_STATE_HOME"])
    assert fedmeta.plan(tiny(private)).guarantees.all_runs.runs == 1
    assert not state.exists()
    first, second = (run_tiny(tmp_path / name, private).folder for name in "ab")
    stated = published(second)["all_runs"]
    assert (stated["runs"], stated["others"], epsilon(second)) == (2, False, epsilon(first))
    assert stated["task_global"]["epsilon"] == pytest.approx(2 * epsilon(first))
    assert stated["task_global"]["delta"] == pytest.approx(2e-5)
    assert "over 2 runs with secret noise" in (second / "report.html").read_text()
    before = contents(state)
    assert fedmeta.plan(tiny(private)).guarantees.all_runs.task_global.epsilon == pytest.approx(3 * epsilon(first))
    assert contents(state) == before
    assert [path.stat().st_mode & 0o077 for path in (ledger_path(), ledger_path().parent)] == [0, 0]


def test_a_run_is_entered_before_its_first_charge_and_only_once(tmp_path, private):
    class Stopping(fedmeta.Observer):
        def prepared(self, preparation, folder):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path / "run", private, observer=Stopping())
    assert total(private).runs == 1
    (tmp_path / "run").rename(tmp_path / "moved")
    assert run_tiny(tmp_path / "moved", private, resume=True).guarantees.all_runs.runs == 1


def test_a_parent_counts_once_also_when_it_comes_from_another_machine(tmp_path, private, monkeypatch):
    first = run_tiny(tmp_path / "first", private).folder
    assert run_tiny(tmp_path / "second", private | child_of(first)).guarantees.all_runs.runs == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert [run_tiny(tmp_path / name, private | child_of(first)).guarantees.all_runs.runs for name in "ab"] == [2, 3]


@pytest.mark.slow
def test_the_data_is_recognised_in_any_form_and_other_data_is_not(tmp_path, private):
    run_tiny(tmp_path / "run", private)
    texts, more = messages(), messages(seed=1, clients=40)
    with (tmp_path / "saved.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = [(line.capitalize() + ".", client) for client, lines in texts.items() for line in lines]
        csv.writer(file).writerows([("body", "sender"), *reversed(rows)])
    (tmp_path / "folder").mkdir()
    for client, lines in texts.items():
        (tmp_path / "folder" / f"{client}.txt").write_text("\n".join(lines))
    forms = {
        "grown": {client: texts.get(client, []) + lines for client, lines in more.items()},
        "one shared client": more | {"user-3": texts["user-3"]},
        "new ids": {f"p{client}": lines for client, lines in texts.items()},
        "other": more,
    }
    sources = {name: own_file(tmp_path / f"{name}.jsonl", form)["data.source"] for name, form in forms.items()}
    sources |= {
        "moved": str((tmp_path / "chat.jsonl").rename(tmp_path / "moved.jsonl")),
        "text": str(tmp_path / "folder"),
    }
    sources["old name"] = own_file(tmp_path / "chat.jsonl", messages(seed=2))["data.source"]
    settings = {name: {"data.source": source} for name, source in sources.items()}
    settings["csv"] = {
        "data.source": str(tmp_path / "saved.csv"),
        "data.text_column": "body",
        "data.client_column": "sender",
    }
    found = {name: total(private | each).task_global.epsilon for name, each in settings.items()}
    assert found == dict.fromkeys(settings, epsilon(tmp_path / "run")) | {"other": 0}


@pytest.mark.slow
def test_a_sample_of_a_large_file_recognises_its_parts():
    def sketch(start, stop, parts=1):
        rows = pl.DataFrame({"client": "ann", "text": [f"this is message {i}" for i in range(start, stop)]})
        return sketch_of(rows.iter_slices(-(-len(rows) // parts)))

    whole = sketch(0, 20 * MARKS, parts=7)
    assert [each.tolist() for each in whole] == [each.tolist() for each in sketch(0, 20 * MARKS)]
    assert whole.overlaps(sketch(500, 900))
    assert sketch(500, 900).overlaps(whole)
    assert not whole.overlaps(sketch(20 * MARKS, 30 * MARKS))


@pytest.mark.parametrize("changes", [{"seed": 0}, {"privacy.protect": []}])
def test_seeded_and_unprotected_runs_are_shown_outside_the_total(tmp_path, private, changes):
    run_tiny(tmp_path / "outside", private | changes)
    result = run_tiny(tmp_path / "run", private)
    assert (result.guarantees.all_runs.runs, result.guarantees.all_runs.others) == (1, True)
    assert "outside the total" in (result.folder / "report.html").read_text()


def test_a_built_in_source_and_free_trials_spend_nothing(tmp_path, private):
    assert "all_runs" not in published(run_tiny(tmp_path / "phones", {"seed": None}).folder)
    free = {"data.public": None, "data.public_fraction": 0.3, "sweep": TWO_TRIALS | {"clients": "public"}}
    assert fedmeta.sweep(tiny(private | free), out=tmp_path / "free").all_runs.runs == 0
    assert not ledger_path().exists()


@pytest.mark.slow
def test_studies_enter_every_trial_once_and_the_command_lists_them(tmp_path, private):
    (tmp_path / "own.toml").write_text(scenario_to_toml(tiny(private | {"sweep": TWO_TRIALS})))

    def command(*arguments):
        outcome = run_command(tmp_path, *arguments)
        assert outcome.status == 0, outcome.err
        return " ".join(outcome.out.split())

    assert "No run on your own data" in command("spent")
    assert "over 2 runs with secret noise" in command("sweep", "own.toml", "--out", "sweep")
    assert "over 2 runs with secret noise" in command("sweep", "--resume", "sweep")
    assert "over 2 runs with secret noise" in (tmp_path / "sweep/report.html").read_text()
    assert "over 3 runs" in command("compare", "own.toml", "--out", "arms", "--arm", "none", "--arm", "task_global")
    assert "over 3 runs" in command("run", "--resume", "arms/task_global")
    listed = json.loads(command("spent", "own.toml", "--json"))
    assert [Path(each["folder"]).name for each in listed["entries"]] == ["sweep", "sweep", "arms", "arms"]
    assert listed["total"]["task_global"]["epsilon"] == pytest.approx(3 * epsilon(tmp_path / "arms/task_global"))
    assert "2 of 2" in command("spent")
    assert "1 of 2" in command("spent", "own.toml")


def rewrite(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(b"not a database" * 100),
        rewrite("UPDATE entries SET entry = '{}'"),
        rewrite("DROP TABLE readings"),
        rewrite("PRAGMA user_version = 2"),
    ],
)
@pytest.mark.slow
def test_a_damaged_ledger_stops_the_run_and_never_starts_afresh(tmp_path, private, damage):
    run_tiny(tmp_path / "first", private)
    damage(ledger_path())
    before = contents(ledger_path().parent)
    with pytest.raises(fedmeta.InputError, match="ledger"):
        run_tiny(tmp_path / "second", private)
    assert contents(ledger_path().parent) == before
    assert not (tmp_path / "second").exists()


ENTERING = """
import sys
from datetime import datetime
from fedmeta.data.federation.sketch import sketch_of
from fedmeta.privacy.guarantees import Ancestor
from fedmeta.runs.lineage.data_ledger import DataSet, Entry, enter

print(flush=True)
sys.stdin.read()
for number in range(15):
    entry = Entry(run=Ancestor(id=f"{sys.argv[1]}{number}", trials=1), entered=datetime.now(), data="", folder=None)
    print(len(enter([entry], [DataSet("same", "same", sketch_of([]))])))
"""


@pytest.mark.slow
def test_runs_that_begin_together_each_see_all_those_before_them():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", ENTERING, name], **pipes) for name in "abc"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    seen = []
    for process in processes:
        with process:
            seen += map(int, process.stdout)
    assert sorted(seen) == list(range(1, 46))


@pytest.mark.parametrize(
    ("command", "file", "runs"), [("run", "privacy", 2), ("compare", "comparison", 2), ("sweep", "sweep", 3)]
)
def test_the_total_at_the_end_counts_a_run_that_began_meanwhile(tmp_path, private, command, file, runs):
    class Meanwhile(fedmeta.Observer):
        def finished_round(self, report):
            if not (tmp_path / "other").exists():
                run_tiny(tmp_path / "other", private)

        def working(self, activity):
            if activity.startswith("trial 2/2"):
                self.finished_round(None)

    options = {"arms": "task_global"} if command == "compare" else {}
    settings = tiny(private | {"sweep": TWO_TRIALS})
    getattr(fedmeta, command)(settings, out=tmp_path / "out", observer=Meanwhile(), **options)
    assert json.loads((tmp_path / "out" / f"{file}.json").read_text())["all_runs"]["runs"] == runs
    assert f"over {runs} runs with secret noise" in (tmp_path / "out" / "report.html").read_text()
