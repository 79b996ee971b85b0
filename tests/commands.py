"""Runs `fedmeta` in this process, which has paid for its imports already."""

import contextlib
import io
import sys
from typing import NamedTuple

import pytest

from fedmeta.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run_command(folder, *arguments, **environment):
    """What would be a traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["fedmeta", *map(str, arguments)])
        patch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
        patch.setattr("fedmeta.deploy.logs.show_logs", lambda: None)  # Its handler would outlive the call.
        for name, value in environment.items():
            patch.setenv(name, value)
        with pytest.raises(SystemExit) as ending:
            main()
    return Outcome(ending.value.code, out.getvalue(), err.getvalue())
