"""Reads, overrides and writes scenarios."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from fedmeta.data.settings import is_built_in
from fedmeta.errors import InputError
from fedmeta.scenario.complaints import explain
from fedmeta.scenario.schema import Arm, Scenario

ScenarioSource = Scenario | Mapping[str, Any] | str | os.PathLike[str] | None
Table = dict[str, Any]

_PATHS = (
    *("data.source", "data.tokenizer", "data.public", "data.public_clients"),
    *("model.weights", "model.pretrained", "simulation.plugin_folder"),
)
_LARGEST_FILE = 64 << 20
_SHARED_BY_ARMS = ("seed", "task", "data", "model", "simulation", "compare")
_SCORED_DATA = ("holdout", "records", "group", "clients")
_NOISE_LEVELS = ("epsilon", "noise_multiplier")


def load_scenario(source: ScenarioSource = None, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Validate a TOML file, a mapping of the same shape, or the defaults.

    `overrides` maps dotted keys to values, and None removes a key. A path in a file is relative to that
    file, and any other to the working folder.
    """
    if source is None or isinstance(source, Mapping):
        table = _merged({}, source or {})
    elif isinstance(source, Scenario):
        table = source.model_dump(exclude_unset=True)
    else:
        beside = {"simulation": {"plugin_folder": "."}}
        table = with_absolute_paths(_merged(beside, _read(Path(source))), Path(source).parent)
    for key, value in (overrides or {}).items():
        table = _merged(table, nested(key, value))
    scenario = _validated(with_absolute_paths(table, Path.cwd()))
    for arm in scenario.compare:
        _check_arm(scenario, arm)
    return scenario


def scenario_for_arm(scenario: Scenario, arm: Arm) -> Scenario:
    """The scenario with only this arm's mechanism on, and with the arm's own settings."""
    table, changes = scenario.model_dump(exclude={"compare"}, exclude_unset=True), scenario.compare.get(arm, {})
    # TOML cannot remove a key, so an arm's epsilon or multiplier replaces whichever of them the scenario has.
    privacy, name = changes.get("privacy"), _mechanism_of(scenario, arm)
    own = privacy.get(name) if isinstance(privacy, Mapping) else None
    if isinstance(own, Mapping) and own.keys() & _NOISE_LEVELS:
        table = _merged(table, {"privacy": {name: dict.fromkeys(_NOISE_LEVELS)}})
    if arm != "task_global":
        table = _merged(table, {"client": {"adafest": None}})
    if arm != "shared":
        table = _merged(table, {"privacy": {"secure_aggregation": None}})
    return _validated_arm(_merged(table, changes), arm, name)


def _mechanism_of(scenario: Scenario, arm: Arm) -> str:
    return (scenario.privacy.shared or "task_global") if arm == "shared" else arm


def _validated_arm(table: Table, arm: Arm, mechanism: str) -> Scenario:
    privacy: Table = {
        "protect": [] if arm == "none" else [mechanism],
        "secure_aggregation": {} if arm == "shared" else None,
    }
    try:
        return _validated(_merged(table, {"privacy": privacy}))
    except InputError as error:
        raise InputError(f"in [compare.{arm}]: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> Table:
    """`KEY=VALUE` to overrides. A value is TOML, or else a bare string. An empty one removes the key."""
    overrides: Table = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set takes KEY=VALUE, such as server.rounds=10, and got {assignment!r}")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text or None
    return overrides


def scenario_to_toml(scenario: Scenario) -> str:
    """Every setting, defaults included."""
    return tomli_w.dumps(_merged({}, scenario.model_dump()))


def _read(path: Path) -> Table:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is larger than {_LARGEST_FILE >> 20} MB, the limit for a scenario")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the scenario {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the scenario {path} is not TOML in UTF-8: {error}") from None


def _validated(table: Table) -> Scenario:
    try:
        return Scenario.model_validate(table)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _check_arm(scenario: Scenario, arm: Arm) -> None:
    changes = scenario.compare[arm]
    shared = [key for key in _SHARED_BY_ARMS if key in changes]
    for table, keys in (("evaluation", _SCORED_DATA), ("privacy", ("protect",))):
        if isinstance(changes.get(table), dict):
            shared += [f"{table}.{key}" for key in keys if key in changes[table]]
    if shared:
        raise InputError(f"[compare.{arm}] cannot change {shared[0]}: the arms share one federation, model and seed")
    if isinstance(privacy := changes.get("privacy"), dict) and "secure_aggregation" in privacy and arm != "shared":
        raise InputError(
            f"[compare.{arm}] cannot set privacy.secure_aggregation, which is what [compare.shared] is for"
        )
    # On its own, so that a run is not refused over what only an arm of `compare` could not combine with.
    _validated_arm(changes, arm, _mechanism_of(scenario, arm))


def nested(dotted_key: str, value: Any) -> Table:
    head, _, rest = dotted_key.partition(".")
    return {head: nested(rest, value) if rest else value}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            merged[key] = _merged(merged[key] if isinstance(merged.get(key), Mapping) else {}, value)
        else:
            merged[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return merged


def with_absolute_paths(table: Table, folder: Path) -> Table:
    for key in _PATHS:
        section, name = key.split(".")
        path = table[section].get(name) if isinstance(table.get(section), dict) else None
        if not (isinstance(path, str) and path) or (key == "data.source" and is_built_in(path)):
            continue
        # Path.expanduser raises on a name such as "~draft.jsonl".
        absolute = (folder / os.path.expanduser(path)).absolute()  # noqa: PTH111
        is_on_the_hub = key == "model.pretrained" and not (path.startswith((".", "~")) or os.path.isdir(absolute))  # noqa: PTH112
        if not is_on_the_hub:
            table = _merged(table, nested(key, str(absolute)))
    return table
