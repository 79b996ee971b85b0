import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedmeta
from tests.runs.test_resume import crash
from tests.support import run_tiny

ON = {"simulation.tensorboard": True}
SCORED = {"privacy.protect": ["local"], "evaluation": {"clients": 2, "every": 2}}


def logged(folder):
    """Without purging, so that a round that was written twice shows twice."""
    events = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def assert_logs_the_history(result):
    scalars, history = logged(result.folder), result.history
    assert scalars["round/updates"] == [(entry["round"], entry["updates"]) for entry in history]
    for tag in ("epsilon/task_global", "epsilon/local", "epsilon/global", "accuracy/meta", "loss/personalized"):
        group, name = tag.split("/")
        expected = [(entry["round"], pytest.approx(entry[group][name])) for entry in history if group in entry]
        assert scalars[tag] == expected != []


def test_each_round_can_be_read_while_the_run_goes_on(tmp_path):
    seen = []

    class Reader(fedmeta.Observer):
        def finished_round(self, report):
            seen.append(len(logged(tmp_path).get("round/updates", [])))

    assert_logs_the_history(run_tiny(tmp_path, SCORED | ON, observer=Reader()))
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("before", [ON, {}])
def test_a_resumed_run_logs_each_round_once_whenever_the_log_was_switched_on(tmp_path, before):
    crash(tmp_path / "run", SCORED | before)
    assert (tmp_path / "run" / "tensorboard").exists() == bool(before)
    assert_logs_the_history(fedmeta.run(overrides=ON, out=tmp_path / "run", resume=True))
