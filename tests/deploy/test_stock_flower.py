"""server/flower_app under Flower's own SuperLink, SuperNode, executor and `flwr run`."""

import json
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
import tomli_w

from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.site.spending import spending
from fedmeta.runs.folder import RunFolder
from fedmeta.scenario.loading import scenario_to_toml
from tests.deploy.processes import ROOT, Program, environment, free_port, wait_for
from tests.support import budget, tiny

pytestmark = pytest.mark.slow

POLICY = {
    "data": {"nominal_records": 8, "window": 5},
    "budget": {"task_global": {"epsilon": 3.0, "delta": 1e-4}},
    "evaluation": {"records": 2},
}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_team_runs_both_apps_with_its_own_loader(tmp_path, fedmeta_in):
    scenario, site = tiny({"seed": None, "server.rounds": 1} | budget("task_global", 2.0)), tmp_path / "site"
    vocabulary = DeployedStudy("any", scenario, None).vocabulary
    (tmp_path / "scenario.toml").write_text(scenario_to_toml(scenario))
    site.mkdir()
    (site / "policy.toml").write_text(tomli_w.dumps(POLICY))
    (site / "tokenizer.json").write_text(vocabulary.to_json())
    assert fedmeta_in(site, "deploy", "ledger", "--create").status == 0
    with closing(sqlite3.connect(tmp_path / "notes.db")) as database, database:
        database.execute("CREATE TABLE notes (patient, text)")
        database.executemany("INSERT INTO notes VALUES (?, ?)", [(i // 3, vocabulary.word(2 + i)) for i in range(30)])

    port, run = free_port(), RunFolder(tmp_path / "runs" / "study-1")
    address = f"127.0.0.1:{port}"
    (tmp_path / "config.toml").write_text(tomli_w.dumps({"superlink": {"own": {"address": address, "insecure": True}}}))
    with ExitStack() as stack:

        def start(*command):
            program = Program(command, tmp_path, environment(tmp_path), tmp_path / f"{command[0]}.log").start()
            stack.callback(program.kill)
            return program

        link = start("flower-superlink", "--insecure", "--disable-runtime-dependency-installation", f"--port={port}")
        wait_for(lambda: is_listening(port), "the SuperLink")
        settings = f"--node-config=site='{site}' database='{tmp_path / 'notes.db'}'"
        start("flower-supernode", "--insecure", f"--superlink={address}", f"--port={free_port()}", settings)
        submission = start("flwr", "run", ROOT / "server" / "flower_app", "own")
        assert submission.finish() == 0, submission.log
        wait_for(lambda: run.report.exists() or "Traceback" in link.log, "the run to end", seconds=400)
        wait_for((site / "models/study-1/scores.json").exists, "the scores", seconds=600)

    assert [entry["updates"] for entry in run.read_metrics()] == [1], link.log
    assert [(each.used, each.study.reserved["task_global"]) for each in spending(site)] == [(1, (2.0, 1e-5))]
    # The loader's last two patients, with three notes of one word each.
    assert json.loads((site / "models/study-1/scores.json").read_text())["scored_words"] == 6
