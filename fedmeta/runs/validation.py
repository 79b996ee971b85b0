"""Early stopping's side of a run: who decides the stop, and what is left of the budget."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from fedmeta.errors import InputError
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.evaluation.holdout import HeldOut, Holdout
from fedmeta.privacy.settings import GUARANTEE_NAMES
from fedmeta.report.stored import Stop
from fedmeta.scenario.schema import Scenario
from fedmeta.server.app import Coordinator
from fedmeta.simulation.pool import Pool
from fedmeta.tasks.task import Task, added


def require_validation_clients(scenario: Scenario, holdout: Holdout) -> None:
    if scenario.server.early_stopping and not holdout.federation.validation:
        raise InputError(
            "server.early_stopping is decided by validation clients, and there are none; raise data.validation_fraction"
        )


def part_that_stops(scenario: Scenario, holdout: Holdout) -> HeldOut | None:
    """It shapes the model without noise, so no later run may train on it."""
    return holdout.never_trained(scenario.data) if scenario.server.early_stopping else None


class Validation:
    """Scores validation clients, whichever group the run's own scores come from."""

    def __init__(self, scenario: Scenario, task: Task, holdout: Holdout, pool: Pool) -> None:
        settings = scenario.server.early_stopping
        assert settings is not None
        changes: dict[str, Any] = {"group": "validation", "clients": settings.clients}
        if settings.score == "meta":
            changes["steps"] = 0
        self._task, self._score = task, settings.score
        scored = replace(holdout, settings=holdout.settings.model_copy(update=changes))
        self._evaluator = Evaluator(task, scored, pool.run_all)

    def loss(self, weights: Tensor) -> float | None:
        """None if it is not finite."""
        loss = self._task.figures(added(self._evaluator.score(weights)[self._score].values())).get("loss")
        return loss if loss is not None and math.isfinite(loss) else None


def stop_entries(coordinator: Coordinator, rounds_run: int) -> dict[str, Any]:
    """What early stopping adds to `summary.json`, or changes in it."""
    if (stopping := coordinator.stopping) is None:
        return {}
    ledger, budgets = coordinator.ledger, coordinator.ledger.budgets
    last, planned = ledger.rounds_charged(), budgets.guarantees()
    best_round, best_loss = stopping.best or (None, None)
    stop = Stop(
        best_round=best_round,
        best_loss=best_loss,
        unspent_rounds=budgets.rounds - last,
        unspent_participations=coordinator.sampler.participations_left,
        unspent_epsilon={
            name: None if spent is None or (whole := planned[name].epsilon) is None else max(0.0, whole - spent)
            for name, spent in zip(GUARANTEE_NAMES, ledger.highest_spend(last), strict=True)
        },
    )
    entries: dict[str, Any] = {"early_stopping": stop.model_dump()}
    if stop.unspent_rounds:
        lost = f", {last - rounds_run:,} of them lost to an interruption" if last > rounds_run else ""
        entries["stopped"] = f"the validation loss no longer fell, after {last:,} of {budgets.rounds:,} rounds{lost}"
    return entries
