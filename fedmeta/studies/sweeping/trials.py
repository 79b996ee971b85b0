"""Runs one trial in its own folder, and reads its outcome."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmeta.errors import InputError
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.observer import Observer
from fedmeta.runs.preparation import Preparation
from fedmeta.runs.vocabulary.drawing import SimulatedWords
from fedmeta.scenario.sweep import Metric
from fedmeta.simulation.launch import open_pool
from fedmeta.simulation.pool import Pool
from fedmeta.studies.sweeping.design import Trial


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    score: float | None
    """None if the trial diverged, which ranks below every number."""
    loss: float | None
    """Of the model that the score is of: before or after personalizing."""
    summary: dict[str, Any]
    """The contents of the trial's `summary.json`."""
    lost_rounds: int
    """Charged, and then lost to an interruption."""
    folder: Path


def is_finished(folder: RunFolder) -> bool:
    return folder.summary.is_file()


def run_trial(preparation: Preparation, folder: RunFolder, *, is_public: bool, pool: Pool | None = None) -> None:
    """Begin the trial, or go on with it. Without a pool its clients train here, so that trials run side by side."""
    # The mark lies outside the folder: deleting a trial must not let it spend its budget again.
    mark = folder.path.with_suffix(".begun")
    resume = folder.checkpoint.exists()
    redo_is_free = is_public or preparation.budgets.seeded
    if not resume and not redo_is_free and (mark.exists() or folder.metrics.exists()):
        raise InputError(
            f"cannot resume: the trial in {folder.path} has spent budget and its checkpoint is gone, "
            "so a redo would go uncounted; start a new sweep, and count both"
        )
    if not resume and folder.path.exists():
        shutil.rmtree(folder.path)
    words = SimulatedWords(kept=folder.path.with_suffix(".words.json"))
    with open_run(preparation, folder, resume=resume, words=words) as opened, open_pool(0) as own:
        mark.touch()
        opened.finish(pool or own, Observer(), with_report=False)


def read_outcome(
    trial: Trial, folder: RunFolder, metric: Metric, planned_rounds: int, *, shares_noise: bool
) -> Outcome:
    measure, _, model = metric.partition(".")
    try:
        summary = json.loads(folder.summary.read_text())
        score, loss = summary[measure][model], summary["loss"][model]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder.summary} is damaged ({error!r}); delete it, and --resume scores again") from None
    history = folder.read_metrics()
    is_finite = all(each is not None and math.isfinite(each) for each in (score, loss))
    # Shared noise has no invalid update, and a round that lacks a sum has none at all.
    if not is_finite or (not shares_noise and any(map(_shows_divergence, history))):
        score = loss = None
    unspent = summary.get("early_stopping", {}).get("unspent_rounds", 0)
    return Outcome(trial, score, loss, summary, planned_rounds - unspent - len(history), folder.path)


def _shows_divergence(round_: dict[str, Any]) -> bool:
    """The server counts an update that is not finite as zero, which leaves a finite score that means nothing.

    Under global privacy, that count is a function of the clients' data without noise, so it must not pick a winner.
    """
    is_global = round_["clip"] is not None
    return not is_global and round_["updates"] + round_["dropped_out"] + round_["lost"] < len(round_["cohort"])
