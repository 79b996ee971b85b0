import time

import pytest

from fedmeta.cli import progress
from tests.support import chatter, own_file


@pytest.mark.slow
def test_without_a_terminal_each_stage_gets_a_line(command, tmp_path):
    own_file(tmp_path / "chat.jsonl", chatter())
    (tmp_path / "warm.toml").write_text(
        'data = { source = "chat.jsonl", public_fraction = 0.2, min_records = 0 }\nmodel.warm_start = true\n'
        "server = { rounds = 1, cohort = 2 }\nprivacy.protect = []\nevaluation.clients = 0\nsimulation.workers = 0\n"
    )
    shown = command("run", "warm.toml").out
    stages = ["Training the warm start", "Starting the workers", "round 1/1", "Scoring the baselines"]
    assert sorted(stages, key=shown.index) == stages


def test_a_long_stage_gives_signs_of_life(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE_SECONDS", 0.01)
    shown, deadline = "", time.monotonic() + 10
    with progress.showing_progress() as observer:
        observer.working("Loading")
        while "so far" not in shown and time.monotonic() < deadline:
            time.sleep(0.05)
            shown += capsys.readouterr().out
    assert shown.startswith("Loading: 0:0")
