import ipaddress
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from fedmeta.errors import FedmetaError
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.observer import Observer
from fedmeta.runs.preparation import prepare
from fedmeta.scenario.loading import scenario_to_toml
from fedmeta.simulation.launch import open_pool
from tests.support import WIDE, run_tiny, tiny

HERE = Path(__file__).parent
SETTINGS = WIDE | {"privacy.protect": ["task_global", "local", "global"], "server.cohort": 8, "evaluation.clients": 3}


def run_guarded(folder, *arguments):
    """Python's output, and what the guard logged in it and in every Python process under it."""
    log = folder / "guard.jsonl"
    # Earlier tests have switched Flower's telemetry off in this process; the run must do that itself.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("FLWR_", "RAY_"))}
    environment |= {"PYTHONPATH": str(HERE / "guard"), "NETWORK_GUARD_LOG": str(log)}
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    return process, [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-workers")
    (folder / "scenario.toml").write_text(scenario_to_toml(tiny(SETTINGS | {"simulation.workers": 2})))
    process, log = run_guarded(folder, HERE / "watched_run.py", folder / "scenario.toml", folder / "run")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1]) | {"log": log, "folder": folder / "run"}


@pytest.fixture(scope="module")
def one_worker():
    with open_pool(1) as pool:
        yield pool


def test_the_guard_logs_and_blocks_an_outside_address(tmp_path):
    # Only the audit event is raised: no socket is opened.
    process, log = run_guarded(tmp_path, "-c", "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))")
    assert "PermissionError" in process.stderr
    assert log[-1]["blocked"] == "socket.connect 192.0.2.1"


def test_no_process_of_a_run_tries_an_outside_address(two_workers):
    assert len(two_workers["actors"]) == 2
    assert {*two_workers["actors"], *two_workers["python"]} <= {entry["pid"] for entry in two_workers["log"]}
    assert [entry for entry in two_workers["log"] if "blocked" in entry] == []


def test_ray_listens_on_loopback_only(two_workers):
    assert two_workers["listening"]
    for address in two_workers["listening"]:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_a_run_stops_ray_and_leaves_no_process_or_variable_behind(two_workers):
    assert not two_workers["ray_is_up"]
    assert two_workers["left"] == two_workers["changed_variables"] == []


def test_one_seed_gives_the_same_bits_with_0_1_or_2_workers(tmp_path, two_workers, one_worker):
    with open_run(prepare(tiny(SETTINGS)), RunFolder(tmp_path / "one")) as opened:
        folders = [opened.finish(one_worker, Observer()).folder, two_workers["folder"]]
    in_process = run_tiny(tmp_path / "none", SETTINGS)
    for folder in folders:
        assert (folder / "model.safetensors").read_bytes() == (in_process.folder / "model.safetensors").read_bytes()
        assert json.loads((folder / "summary.json").read_text())["perplexity"] == in_process.metrics["perplexity"]


def test_the_pool_keeps_order_and_runs_only_a_few_calls_ahead(one_worker):
    calls = iter([(partial(int, number),) for number in range(40)])
    for expected, result in enumerate(one_worker.map("call", calls, large_results=True)):
        assert result == expected
        assert 40 - calls.__length_hint__() - expected <= 3


def test_a_worker_that_dies_stops_the_run_and_its_call_is_not_redone(tmp_path, one_worker):
    attempts = tmp_path / "attempts"

    def die():
        with attempts.open("a") as file:
            file.write("x")
        os._exit(1)

    with pytest.raises(FedmetaError, match="a Ray worker died"):
        list(type(one_worker)(1).run_all([die]))
    assert attempts.read_text() == "x"
