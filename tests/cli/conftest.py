import pytest

from fedmeta.scenario.loading import scenario_to_toml
from tests.commands import run_command
from tests.support import tiny


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `fedmeta` in a folder that holds tiny.toml. Each run of white space that it prints becomes one space."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.toml").write_text(scenario_to_toml(tiny()))

    def call(*arguments):
        outcome = run_command(tmp_path, *arguments)
        return outcome._replace(out=" ".join(outcome.out.split()))

    return call
