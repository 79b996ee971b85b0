"""`fedmeta compare`: one federation and one seed under each privacy model."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedmeta.errors import InputError
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.evaluation.settings import BASELINES
from fedmeta.files import write_atomically
from fedmeta.privacy.guarantees import DataTotal, StudyCost
from fedmeta.runs.api import label_of
from fedmeta.runs.execution import RunResult, open_run, require_machine
from fedmeta.runs.folder import COMPARISON_RESULTS, RunFolder, fresh_path, require_empty
from fedmeta.runs.model_check import require_room_to_tune
from fedmeta.runs.observer import Observer, WarningObserver
from fedmeta.runs.preparation import Preparation, prepare
from fedmeta.runs.reporting import write_report
from fedmeta.runs.schedule import with_warm_start
from fedmeta.runs.summary import client_entries, figures
from fedmeta.runs.tasks import federation_of
from fedmeta.scenario.loading import ScenarioSource, load_scenario, scenario_for_arm
from fedmeta.scenario.schema import ARMS, Arm, Scenario
from fedmeta.server.secret_state import SecretState
from fedmeta.simulation.launch import launching
from fedmeta.simulation.pool import Pool
from fedmeta.studies.enrolment import Enrolment, TrialFacts
from fedmeta.tasks.settings import NEXT_WORD

FORMAT_VERSION = 1
_ASSUMED = ("assumes", "epsilon_alone")
_TRUSTED = ("trusts",)


@dataclass(frozen=True)
class Comparison:
    arms: dict[Arm, RunResult]
    baselines: dict[str, dict[str, float | None]]
    """By measure and then by baseline, personalized as the scenario's own `[evaluation]` says."""
    cost: StudyCost
    """What all the arms cost together."""
    folder: Path
    all_runs: DataTotal | None = None
    """What a user's data has spent, this comparison included."""


def compare(
    scenario: ScenarioSource = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    arms: Sequence[str] | None = None,
    observer: Observer | None = None,
) -> Comparison:
    """Run each arm with only its own mechanism on and its `[compare.ARM]` settings, in a subfolder of `out`.

    The arm `shared` runs if `arms` names it, or if the scenario has `privacy.secure_aggregation` or a table for it.
    """
    observer = observer or WarningObserver()
    settings = load_scenario(scenario, overrides)
    if settings.evaluation.holdout == "records":
        # The scores rank the arms, and a test score would personalize on training records without noise.
        settings = load_scenario(settings, {"evaluation.group": "validation"})
    folder = Path(out or fresh_path(f"{label_of(settings)}-compare"))
    require_empty(folder)
    require_machine(settings.simulation)
    observer.working("Loading the data and calibrating the noise")
    with launching(settings.simulation.workers, settings.simulation.address) as await_pool:
        prepared = _prepare_arms(settings, [arms] if isinstance(arms, str) else arms or _default_arms(settings))
        for each in prepared.values():
            require_room_to_tune(each.plan.task, each.parameters, settings.simulation)
        observer.working("Starting the workers")
        return _run_arms(settings, prepared, folder, await_pool(), observer)


def _run_arms(
    settings: Scenario, prepared: dict[Arm, Preparation], folder: Path, pool: Pool, observer: Observer
) -> Comparison:
    trials = list(map(TrialFacts, prepared.values()))
    enrolment = Enrolment(trials[0].lineage.id, trials, picks_winner=False)
    results: dict[Arm, RunResult] = {}
    with RunFolder(folder).locked():
        enrolment.enter(folder)
        for arm, alone in prepared.items():
            preparation = enrolment.enrolled(alone)
            if preparation.scenario.model.warm_start:
                observer.working("Training the warm start on the public text")
            try:
                with open_run(preparation, RunFolder(folder / arm), read_total=enrolment.read_total) as opened:
                    observer.prepared(preparation, folder / arm)
                    results[arm] = opened.finish(pool, observer)
            finally:
                SecretState(folder / arm).keep_only(None)  # A comparison is never resumed.
        holdout = replace(preparation.holdout, settings=settings.resolved().evaluation)
        task = preparation.plan.task
        baselines = Evaluator(task, holdout, pool.run_all).baselines()
        comparison = Comparison(
            results, figures(task, baselines, BASELINES), enrolment.cost, folder, enrolment.all_runs
        )
        write_atomically(folder / COMPARISON_RESULTS, _to_json(comparison, client_entries(task, baselines)))
        write_report(folder)
    return comparison


def _default_arms(scenario: Scenario) -> list[Arm]:
    """Shared noise makes an assumption of its own, so it is never added unasked."""
    is_asked_for = scenario.privacy.secure_aggregation or "shared" in scenario.compare
    return [arm for arm in ARMS if arm != "shared" or is_asked_for]


def _prepare_arms(scenario: Scenario, names: Sequence[str]) -> dict[Arm, Preparation]:
    """Every arm is checked before any trains."""
    if unknown := sorted(set(names) - set(ARMS)):
        raise InputError(f"{unknown[0]!r} is not an arm; choose among {', '.join(ARMS)}")
    if scenario.data.most_private_words and scenario.task_name == NEXT_WORD and set(names) != {"none"}:
        raise InputError(
            "the arms of a comparison share one vocabulary, and no one draw of data.private_vocabulary keeps all "
            "their guarantees. Give public text in its place, or compare budgets and settings with `fedmeta sweep`"
        )
    scenarios = {arm: scenario_for_arm(scenario, arm) for arm in ARMS if arm in names}
    # The last arm is a protected one if any is, and then the vocabulary is public for all.
    federation = federation_of(list(scenarios.values())[-1])
    if "shared" in scenarios or scenario.privacy.secure_aggregation:
        # Shared noise starts warm by default, and no arm may have a better start than another.
        start = {"model": with_warm_start(scenario.model, federation)}
        scenarios = {arm: each.model_copy(update=start) for arm, each in scenarios.items()}
    return {arm: prepare(each, federation) for arm, each in scenarios.items()}


def _to_json(comparison: Comparison, scored_clients: list[dict[str, Any]]) -> str:
    arms = {
        arm: {
            "epsilon": {name: guarantee.epsilon for name, guarantee in result.guarantees.items()},
            **{key: getattr(each, key) for _, each in result.guarantees.items() if each.assumes for key in _ASSUMED},
            **{key: getattr(each, key) for _, each in result.guarantees.items() if each.trusts for key in _TRUSTED},
            **{key: result.metrics[key] for key in ("rounds", "client_updates", *comparison.baselines)},
        }
        for arm, result in comparison.arms.items()
    }
    content: dict[str, Any] = {"arms": arms, "baselines": comparison.baselines, "study": comparison.cost.model_dump()}
    content["all_runs"] = comparison.all_runs and comparison.all_runs.model_dump()
    if pretrained := next(iter(comparison.arms.values())).guarantees.pretrained:
        content["pretrained"] = pretrained.model_dump()
    return json.dumps({"version": FORMAT_VERSION, **content, "scored_clients": scored_clients}, indent=2) + "\n"
