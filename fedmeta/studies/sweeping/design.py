"""Which trials a `[sweep]` table asks for."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from os import PathLike
from typing import Any

from fedmeta.errors import InputError
from fedmeta.scenario.loading import load_scenario
from fedmeta.scenario.schema import Scenario
from fedmeta.scenario.sweep import EPSILON_KEYS, OPTIMIZER_KEY, RATE_KEY, SweepSettings, dotted

MOST_TRIALS = 2000

_PROTOCOL_OPTIMIZERS = ("sgd", "signsgd", "adam")
_PROTOCOL_EPSILONS = (1, 3, 9)
_AROUND_THE_DEFAULT_RATE = (1 / 9, 1 / 3, 1, 3, 9)
_IN_EVERY_TRIAL = {"sweep": None, "compare": None, "evaluation.group": "validation", "evaluation.baselines": ()}


@dataclass(frozen=True)
class Setting:
    """One point of the grid. Epsilon and the rate are None where the grid leaves them alone."""

    contender: str
    """The values of the grid's other keys, in words. Each contender is one curve."""
    epsilon: float | None
    rate: float | None
    others: Mapping[str, Any] = field(compare=False)


@dataclass(frozen=True)
class Trial:
    number: int
    setting: Setting
    seed: int | None
    awaits_tuning: bool
    """In Protocol A's second stage. Its rate is a stand-in until the first stage has chosen."""


class Design:
    def __init__(self, scenario: Scenario) -> None:
        if scenario.sweep is None:
            raise InputError('the scenario has no [sweep] table; give sweep.grid, or sweep.protocol = "A" or "B"')
        self.scenario, self.settings = scenario, scenario.sweep
        grid = dict(self.settings.grid) if self.settings.protocol is None else _protocol_grid(scenario, self.settings)
        self.epsilon_key = next((key for key in grid if key in EPSILON_KEYS), None)
        self._epsilons: list[float] = sorted(set(grid.pop(self.epsilon_key or "", ())))
        self._rates: list[float] = sorted(set(grid.pop(RATE_KEY, ())))
        self.reference = self._reference_epsilon()
        _require_few(math.prod(map(len, grid.values())))
        self._contenders = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        if len(set(map(_label, self._contenders))) < len(self._contenders):
            raise InputError("two values in sweep.grid have one name, so their results could not be told apart")
        self.trials = self._list_trials()

    def values_of(self, setting: Setting) -> dict[str, Any]:
        axes = {self.epsilon_key: setting.epsilon, RATE_KEY: setting.rate}
        return {**setting.others, **{key: value for key, value in axes.items() if key and value is not None}}

    def scenario_of(self, trial: Trial) -> Scenario:
        return self._changed({**self.values_of(trial.setting), "seed": trial.seed})

    def _changed(self, values: Mapping[str, Any]) -> Scenario:
        # A value from the grid replaces whichever of epsilon and the multiplier the scenario has.
        keys = {key for key, _ in dotted(values)}
        levels = [(key, key.replace("epsilon", "noise_multiplier")) for key in EPSILON_KEYS]
        removed = {key: None for pair in levels if keys.intersection(pair) for key in pair if key not in values}
        try:
            return load_scenario(self.scenario, {**removed, **values, **_IN_EVERY_TRIAL})
        except InputError as error:
            raise InputError(f"in the trial with {describe(values)}: {error}") from None

    def _reference_epsilon(self) -> float | None:
        if self.settings.protocol is None:
            return None
        reference = self.settings.reference_epsilon or self._epsilons[len(self._epsilons) // 2]
        if self.settings.protocol == "A":
            self._epsilons = sorted({*self._epsilons, reference})
        return reference

    def _list_trials(self) -> list[Trial]:
        seeds, planned = self._seeds(), []
        for setting, awaits_tuning in self._protocol_settings() if self.reference else self._grid_settings():
            planned += [(setting, seed, awaits_tuning) for seed in seeds]
            _require_few(len(planned))
        planned.sort(key=lambda each: each[-1])
        return [Trial(number, *each) for number, each in enumerate(planned, start=1)]

    def _seeds(self) -> Sequence[int | None]:
        seeds, repeats = self.settings.seeds or (self.scenario.seed,), self.settings.repeats
        if repeats > 1 and seeds != (None,):
            raise InputError("sweep.repeats is for secret noise, and a seeded trial repeats itself; list sweep.seeds")
        _require_few(repeats)
        return seeds * repeats

    def _grid_settings(self) -> Iterator[tuple[Setting, bool]]:
        axes: list[Sequence[float | None]] = [self._epsilons, self._rates]
        for others, epsilon, rate in product(self._contenders, axes[0] or [None], axes[1] or [None]):
            yield Setting(_label(others), epsilon, rate, others), False

    def _protocol_settings(self) -> Iterator[tuple[Setting, bool]]:
        settings, reference, optimizers = self.settings, self.reference, set()
        assert reference is not None
        for others in self._contenders:
            optimizer, rates = self._rates_of(others)
            optimizers.add(optimizer)
            follows = settings.protocol == "B" and optimizer in settings.follow_epsilon
            for epsilon in self._epsilons:
                awaits_tuning = settings.protocol == "A" and epsilon != reference
                for rate in rates[:1] if awaits_tuning else rates:
                    scaled = rate * (epsilon / reference) if follows else rate
                    yield Setting(_label(others), epsilon, scaled, others), awaits_tuning
        named = settings.rates.keys() | (set(settings.follow_epsilon) - set(SweepSettings().follow_epsilon))
        if unused := sorted(named - optimizers):
            raise InputError(f"[sweep] names the optimizer {unused[0]!r}, and the grid has {sorted(optimizers)}")

    def _rates_of(self, others: Mapping[str, Any]) -> tuple[str, list[float]]:
        scenario = self._changed(others)
        if self.epsilon_key not in [f"privacy.{name}.epsilon" for name in scenario.privacy.protect]:
            raise InputError(f"the protocol varies {self.epsilon_key}, and privacy.protect leaves that mechanism off")
        optimizer = scenario.client.optimizer
        if optimizer not in (*self.settings.rates, *self.settings.follow_epsilon):
            # A plug-in may also go by its class's name.
            optimizer = optimizer.rpartition(":")[2].rpartition(".")[2]
        if rates := self.settings.rates.get(optimizer) or self._rates:
            return optimizer, sorted(rates)
        if scenario.client.optimizer != self.scenario.client.optimizer:
            # The scenario's rate was chosen for another optimizer.
            scenario = self._changed({RATE_KEY: None, **others})
        return optimizer, [scenario.resolved().client.learning_rate * factor for factor in _AROUND_THE_DEFAULT_RATE]


def name_of(value: Any) -> str:
    """A grid's value as text. One that came from Python may be a class."""
    if isinstance(value, str):
        return value
    if callable(value) or isinstance(value, PathLike):
        return _name_or_text(value)
    return json.dumps(value, default=_name_or_text)


def describe(values: Mapping[str, Any]) -> str:
    shown = {key: f"{value:.4g}" if isinstance(value, float) else name_of(value) for key, value in values.items()}
    return ", ".join(f"{key} = {value}" for key, value in shown.items() if values[key] is not None)


def _name_or_text(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)


def _label(others: Mapping[str, Any]) -> str:
    words = (name_of(value) if key == OPTIMIZER_KEY else f"{key} = {name_of(value)}" for key, value in dotted(others))
    return ", ".join(words) or "scenario"


def _protocol_grid(scenario: Scenario, settings: SweepSettings) -> dict[str, tuple[Any, ...]]:
    """With the optimizers and the epsilons that the user left out."""
    grid = dict(settings.grid)
    if not scenario.privacy.protect:
        raise InputError("a protocol varies epsilon, and privacy.protect is empty")
    if not grid.keys() & set(EPSILON_KEYS):
        grid[f"privacy.{scenario.privacy.protect[0]}.epsilon"] = _PROTOCOL_EPSILONS
    if not any(OPTIMIZER_KEY in dict(dotted({key: value})) for key, values in grid.items() for value in values):
        usable = ("sgd",) if scenario.privacy.shared == "task_global" else _PROTOCOL_OPTIMIZERS
        grid = {OPTIMIZER_KEY: tuple(settings.rates) or usable, **grid}
    return grid


def _require_few(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise InputError(f"the sweep has more than {MOST_TRIALS:,} trials, which is the limit; shorten its lists")
