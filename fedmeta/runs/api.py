"""`fedmeta.run`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedmeta.errors import InputError
from fedmeta.runs.folder import RunFolder, fresh_path, is_unbegun
from fedmeta.runs.observer import Observer, WarningObserver
from fedmeta.scenario.loading import ScenarioSource, load_scenario
from fedmeta.scenario.schema import Scenario
from fedmeta.simulation.launch import launching

if TYPE_CHECKING:
    from fedmeta.runs.execution import RunResult


def run(
    scenario: ScenarioSource = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    observer: Observer | None = None,
) -> "RunResult":
    """Simulate a federation, and return the model, the metrics and the guarantees.

    `scenario` is a TOML file, a mapping of the same shape or a `Scenario`; left out, the generated phones
    train. `overrides` maps dotted keys to values. The run's files go to `out`, or to a new folder under
    `runs/`. With `resume`, the run in `out` goes on. Bad input raises `InputError` before anything is written.
    """
    observer = observer or WarningObserver()
    if resume:
        if out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with")
        if scenario is None or not is_unbegun(Path(out)):
            RunFolder(out).require_run()
        scenario = RunFolder(out).scenario if scenario is None else scenario
    elif out is not None:
        RunFolder(out).require_unused()
    settings = load_scenario(scenario, overrides)
    observer.working("Loading the data and calibrating the noise")
    with launching(settings.simulation.workers, settings.simulation.address) as pool:
        # These imports take seconds, in which the workers start.
        from fedmeta.runs.execution import open_run
        from fedmeta.runs.lineage.identity import sets_validation_aside
        from fedmeta.runs.preparation import prepare
        from fedmeta.runs.resumption import federation_as_begun

        as_new = out is None or not resume or sets_validation_aside(RunFolder(out))
        begun = federation_as_begun(settings, [RunFolder(out)]) if resume and out is not None else None
        preparation = prepare(settings, begun, sets_validation_aside=as_new)
        folder = RunFolder(out or fresh_path(label_of(settings)))
        if preparation.federation.awaited_words and not resume:
            observer.working("Choosing the words of the private vocabulary")
        elif preparation.scenario.model.warm_start and not resume:
            observer.working("Training the warm start on the public text")
        with open_run(preparation, folder, resume=resume) as opened:
            observer.prepared(opened.preparation, folder.path)
            observer.working("Starting the workers")
            return opened.finish(pool(), observer)


def label_of(scenario: Scenario) -> str:
    return Path(scenario.data.source).name.partition(".")[0] or "run"
