"""Builds a run folder's report from its other files."""

import json
import os
from pathlib import Path

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.privacy.guarantees import Guarantees
from fedmeta.privacy.ledger import read_spending
from fedmeta.report.page import render_run
from fedmeta.runs.folder import RunFolder


def write_report(path: str | os.PathLike[str]) -> Path:
    """Rebuild `report.html` in a finished run's folder, and return its path."""
    folder = RunFolder(path)
    folder.require_run()
    try:
        summary = json.loads(folder.summary.read_text())
        guarantees = Guarantees.model_validate_json(folder.privacy.read_text())
        history = folder.read_metrics()
    except (OSError, ValueError) as error:
        raise InputError(f"the run in {folder.path} is unfinished or damaged: {error}") from None
    scenario = folder.scenario.read_text(encoding="utf-8")
    write_atomically(folder.report, render_run(summary, history, guarantees, read_spending(folder.ledger), scenario))
    return folder.report
