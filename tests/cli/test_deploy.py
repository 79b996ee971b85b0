from types import SimpleNamespace

import pytest

from fedmeta.cli.deploy.coordinator import show_rounds
from fedmeta.deploy.folders import StudyFolder


@pytest.mark.parametrize(
    ("epsilon", "words"),
    [(None, "no privacy"), (0.0, "epsilon spent: task-global 0"), (1.23401, "epsilon spent: task-global 1.235")],
)
def test_a_round_says_no_privacy_only_without_a_guarantee(capsys, tmp_path, epsilon, words):
    entry = {"round": 1, "updates": 0, "cohort": [], "epsilon": {"task_global": epsilon, "local": None, "global": None}}
    show_rounds(SimpleNamespace(watch=lambda *_: [entry]), StudyFolder(tmp_path, "study-1"))
    assert f"round 1: 0 of 0 updates, {words}\n" in capsys.readouterr().out
