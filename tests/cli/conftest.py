import sys
from typing import NamedTuple

import pytest

from fedmeta.cli.main import main
from fedmeta.scenario.loading import scenario_to_toml
from tests.support import tiny


class Outcome(NamedTuple):
    status: int
    out: str
    """With each run of white space as one space, whatever the terminal's width."""
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fedmeta` in a folder that holds tiny.toml. What would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.toml").write_text(scenario_to_toml(tiny()))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedmeta", *arguments])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return Outcome(ending.value.code, " ".join(out.split()), err)

    return call
