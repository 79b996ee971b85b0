import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import fedmeta
from fedmeta.privacy.ledger import Ledger
from fedmeta.scenario.loading import scenario_to_toml
from tests.runs.outcomes import EVERY_FEATURE, outcome
from tests.support import run_tiny, tiny

pytestmark = pytest.mark.slow

# Without global privacy a cohort depends on all earlier ones.
SETTINGS = EVERY_FEATURE | {"privacy.protect": ["task_global", "local"]}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(run_tiny(tmp_path_factory.mktemp("unbroken"), SETTINGS).folder)


def test_a_run_killed_at_random_moments_resumes_to_the_same_model_and_ledger(tmp_path, unbroken):
    (tmp_path / "scenario.toml").write_text(scenario_to_toml(tiny(SETTINGS)))
    command = [sys.executable, Path(__file__).with_name("killed_runs.py"), tmp_path / "scenario.toml", tmp_path]
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "false"}  # Its threads would not survive a fork.
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
    assert process.returncode == 0, process.stderr
    kills = json.loads(process.stdout.splitlines()[-1])
    assert [each["status"] for each in kills] == [-signal.SIGKILL] * 10
    for folder in (Path(each["folder"]) for each in kills):
        assert outcome(folder) == unbroken, folder.name
        assert sorted(os.listdir(folder)) == sorted(os.listdir(tmp_path / "whole"))  # noqa: PTH208


@pytest.mark.parametrize("resume", [True, False])
def test_a_secret_run_that_stopped_before_any_charge_may_begin_again(tmp_path, monkeypatch, resume):
    def stop(path, budgets):
        path.write_bytes(b"half a ledger")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "create", stop)
        with pytest.raises(KeyboardInterrupt):
            run_tiny(tmp_path, {"seed": None})
    result = fedmeta.run(None if resume else tiny({"seed": None}), out=tmp_path, resume=resume)
    assert result.metrics["client_updates"] == 12


class At(fedmeta.Observer):
    def __init__(self, moment, act):
        self.moment, self.act = moment, act

    def working(self, activity):
        if activity.split()[0] == self.moment:
            self.act()

    def finished_round(self, report):
        if report.round == self.moment:
            self.act()


@pytest.mark.parametrize(("presses", "rounds"), [(1, [1, 2, 3]), (2, [1, 3])])
def test_ctrl_c_finishes_its_round_and_loses_no_budget_unless_it_is_pressed_twice(
    tmp_path, monkeypatch, presses, rounds
):
    monkeypatch.setattr("fedmeta.server.checkpoint._WORK_PER_SAVE", 0 if presses == 2 else 10**9)

    def press():
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path, {"seed": None}, observer=At(2, press))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == len(rounds) - 1
    assert [entry["round"] for entry in fedmeta.run(out=tmp_path, resume=True).history] == rounds


@contextmanager
def small_disk(folder):
    """Yields a function that fills it but for some bytes, and one that makes room again."""
    if sys.platform != "linux" or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")

    def fill(spare):
        with suppress(OSError):
            (folder / "filler").write_bytes(bytes(2 << 20))
        os.truncate(folder / "filler", (folder / "filler").stat().st_size - spare)

    try:
        yield fill, (folder / "filler").unlink
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def file_size_limit(folder):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def lift():
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

    try:
        yield lambda spare: resource.setrlimit(resource.RLIMIT_FSIZE, (spare, before[1])), lift
    finally:
        lift()


@pytest.mark.parametrize(
    ("disk", "moment", "spare"),
    [
        (small_disk, "Loading", 16384),
        (small_disk, "Starting", 0),
        (small_disk, 2, 4096),
        (file_size_limit, "Starting", 4096),
        (file_size_limit, "Scoring", 4096),
    ],
)
def test_a_full_disk_is_named_and_the_run_resumes_when_there_is_room(tmp_path, unbroken, disk, moment, spare):
    with disk(tmp_path) as (fill, make_room):
        with pytest.raises(fedmeta.FedmetaError, match=r"cannot write to .*run: .*Make room on the disk.*--resume"):
            run_tiny(tmp_path / "run", SETTINGS, observer=At(moment, lambda: fill(spare)))
        make_room()
        assert outcome(fedmeta.run(out=tmp_path / "run", resume=True).folder) == unbroken
