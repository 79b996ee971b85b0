"""Which kind of global noise leaves the least in a scenario's model, at the same budget."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from fedmeta.errors import InputError
from fedmeta.privacy.budgets import Budgets
from fedmeta.runs.budgeting import default_separation, rounds_and_server_noise
from fedmeta.runs.preparation import Preparation
from fedmeta.studies.participation import expected_updates

Kind = Literal["correlated", "independent_in_turns", "independent_sampled"]


class NoiseChoice(NamedTuple):
    """One kind of global noise, calibrated to the scenario's own epsilon."""

    kind: Kind
    setting: str
    """What selects it, in `[privacy.global]`."""
    noise_over_signal: float
    """For the whole run, counting only the noise that later rounds do not cancel."""
    needs_secret_cohorts: bool
    is_planned: bool


def noise_choices(preparation: Preparation) -> tuple[NoiseChoice, ...]:
    """Least noise first. Empty unless the server adds noise."""
    own = preparation.budgets.of_training.guarantees().global_
    if preparation.budgets.cohorts is None or own.basis != "mechanism" or not own.epsilon:
        return ()
    return tuple(sorted(_choices(preparation, own.budget or own.epsilon), key=lambda each: each.noise_over_signal))


def _choices(preparation: Preparation, epsilon: float) -> Iterator[NoiseChoice]:
    scenario, given = preparation.scenario, preparation.scenario.privacy.global_
    separation = given.min_separation or default_separation(scenario, len(preparation.budgets.calibrations))
    kinds: dict[Kind, tuple[str, dict[str, Any]]] = {
        "correlated": ('noise = "correlated"', {"noise": "correlated", "adaptive": None}),
        "independent_in_turns": (
            f'noise = "independent", min_separation = {separation}',
            {"noise": "independent", "min_separation": separation, "adaptive": None},
        ),
        "independent_sampled": (
            'noise = "independent", no min_separation',
            {"noise": "independent", "min_separation": None},
        ),
    }
    for kind, (setting, changes) in kinds.items():
        is_planned = all(getattr(given, key) == value for key, value in changes.items())
        # A kind that could not be calibrated is no choice.
        with suppress(InputError):
            budgets = preparation.budgets
            if not is_planned:
                budgets = _budgets_with(preparation, changes | {"epsilon": epsilon, "noise_multiplier": None})
            noise = budgets.cohorts
            assert noise is not None
            gathered = noise.noise_multiplier * noise.lasting_share * math.sqrt(preparation.parameters * budgets.rounds)
            ratio = gathered / expected_updates(budgets, scenario)
            keys = setting + (", no adaptive" if given.adaptive and "adaptive" in changes else "")
            yield NoiseChoice(kind, keys, ratio, noise.secret_cohorts and noise.rate < 1, is_planned)


def _budgets_with(preparation: Preparation, changes: dict[str, Any]) -> Budgets:
    scenario, budgets = preparation.scenario, preparation.budgets
    privacy = budgets.settings.model_copy(update={"global_": budgets.settings.global_.model_copy(update=changes)})
    other = scenario.model_copy(update={"privacy": privacy})
    rounds, cohorts = rounds_and_server_noise(other, len(budgets.calibrations), deployed=False)
    return replace(budgets, settings=privacy, rounds=rounds, cohorts=cohorts)
