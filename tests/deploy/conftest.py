import pytest

from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.protocol.internals import begin_simulated_run
from tests.commands import run_command
from tests.deploy.hospital import Clock, Hospital
from tests.support import WIDE, budget, tiny


@pytest.fixture(scope="session")
def fedmeta_in():
    return run_command


@pytest.fixture(scope="module")
def study():
    begin_simulated_run()
    settings = {"seed": None, "client.steps": 1, "client.batch_size": 8, "client.max_participations": 2}
    return DeployedStudy("first", tiny(WIDE | settings | budget("task_global", 2.0)), evaluation=None)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("slots", "trainer", "personalizing"):
        monkeypatch.setattr(f"fedmeta.deploy.site.{module}.time", clock)
    return clock


@pytest.fixture
def hospital(tmp_path, study, clock):
    return lambda policy=None, name="site", **options: Hospital(tmp_path / name, study, policy, **options)
