"""Makes the paths in a sweep's grid absolute, by the rule for any other path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedmeta.scenario.loading import ScenarioSource, load_scenario, nested, with_absolute_paths
from fedmeta.scenario.schema import Scenario
from fedmeta.scenario.sweep import dotted


def load_sweep_scenario(source: ScenarioSource, overrides: Mapping[str, Any] | None) -> Scenario:
    """A path in a file's grid is relative to that file, and any other to the working folder."""
    scenario = load_scenario(source, overrides)
    if scenario.sweep is None or not scenario.sweep.grid:
        return scenario
    beside = Path(source).parent if isinstance(source, str | os.PathLike) else Path.cwd()
    given = dict(dotted(overrides or {}))
    grid = {
        key: tuple(_absolute(key, value, Path.cwd() if f"sweep.grid.{key}" in given else beside) for value in values)
        for key, values in scenario.sweep.grid.items()
    }
    return scenario.model_copy(update={"sweep": scenario.sweep.model_copy(update={"grid": grid})})


def _absolute(key: str, value: Any, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {name: _absolute(f"{key}.{name}", each, folder) for name, each in value.items()}
    if not isinstance(value, str):
        return value
    return dict(dotted(with_absolute_paths(nested(key, value), folder)))[key]
