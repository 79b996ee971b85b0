"""The sweep's folder, and the proof that a resumed sweep is the same one."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import BaseModel, ValidationError

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.runs.folder import SWEEP_ORIGIN, SWEEP_SCENARIO, RunFolder, beginning, is_unbegun, require_empty
from fedmeta.runs.resumption import PLACES, declarations_in
from fedmeta.scenario.schema import Scenario
from fedmeta.scenario.sweep import dotted
from fedmeta.studies.sweeping.design import Trial, name_of

# Workers, logs and the places of files may change. The fingerprint checks what those files hold.
_FREE_KEYS = (
    "simulation.workers",
    "simulation.address",
    "simulation.plugin_folder",
    "simulation.tensorboard",
    "model.pretrained",
    *(f"data.{key}" for key in PLACES),
)


class _Origin(BaseModel):
    version: Literal[1] = 1
    settings: dict[str, str]
    fingerprint: str


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.scenario = self.path / SWEEP_SCENARIO
        self._origin = self.path / SWEEP_ORIGIN

    def trial(self, trial: Trial) -> RunFolder:
        return RunFolder(self.path.absolute() / "trials" / f"{trial.number:04}")

    def require_unused(self) -> None:
        if self._origin.exists() and not is_unbegun(self.path):
            raise InputError(f"{self.path} holds another sweep; choose another --out, or go on with it by --resume")
        require_empty(self.path)

    def require_sweep(self) -> None:
        if not self._origin.is_file():
            raise InputError(f"{self.path} holds no sweep: it has no {self._origin.name}")

    def begin(self, scenario: Scenario, fingerprint: str) -> None:
        self.require_unused()
        with beginning(self.path):
            self._write(scenario, fingerprint)

    def with_first_personalization(self, scenario: Scenario) -> Scenario:
        """A rate that is left out stays the one that scored the earlier trials, whatever the default is now."""
        if (rate := self._stored().settings.get("evaluation.learning_rate")) is None:
            return scenario
        evaluation = scenario.evaluation.with_defaults({"learning_rate": json.loads(rate)})
        return scenario.model_copy(update={"evaluation": evaluation})

    def require_same(self, scenario: Scenario, fingerprint: str) -> None:
        """A declaration that the sweep was begun without is recorded, and fixed from then on."""
        before, now = self._stored(), _origin_of(scenario, fingerprint)
        added = [key for key in _keys_set_in(scenario, before) if key in now.settings and key not in before.settings]
        declarations = declarations_in(scenario.model_dump())
        for key in (*before.settings, *(key for key in added if key not in declarations)):
            if (old := before.settings.get(key, "not set")) != (new := now.settings.get(key, "not set")):
                raise InputError(f"cannot resume: {key} was {old} and is now {new}")
        if before.fingerprint != now.fingerprint:
            raise InputError(
                "cannot resume: the data, a pretrained model or its defaults, or a default learning rate has changed "
                "since the sweep began"
            )
        if added:
            self._write(scenario, fingerprint)

    def _stored(self) -> _Origin:
        try:
            return _Origin.model_validate_json(self._origin.read_bytes())
        except ValidationError:
            raise InputError(f"cannot resume: {self._origin} is damaged") from None

    def _write(self, scenario: Scenario, fingerprint: str) -> None:
        # Without defaults, since a rate that is left out differs from trial to trial.
        write_atomically(self.scenario, tomli_w.dumps(_as_toml(scenario.model_dump(exclude_unset=True))))
        write_atomically(self._origin, _origin_of(scenario, fingerprint).model_dump_json(indent=2))


def _keys_set_in(scenario: Scenario, stored: _Origin) -> Iterator[str]:
    """Those that are not at their default. Any other that `stored` lacks is newer than the sweep, and no change."""
    for key, value in dotted(_as_toml(scenario.model_dump(exclude_defaults=True))):
        yield key
        if value == {} and not any(each.startswith(f"{key}.") for each in stored.settings):
            # A table such as [client.adafest] turns something on by being there.
            yield from (each for each, _ in dotted(scenario.model_dump()) if each.startswith(f"{key}."))


def _origin_of(scenario: Scenario, fingerprint: str) -> _Origin:
    settings = dict(dotted(_as_toml(scenario.model_dump(exclude={"compare"}))))
    assert scenario.sweep is not None
    # Trials are numbered in the order of these keys.
    settings["the order of the keys in [sweep]"] = [*scenario.sweep.grid, *scenario.sweep.rates]
    fixed = {key: json.dumps(value) for key, value in settings.items() if key not in _FREE_KEYS and value != {}}
    return _Origin(settings=fixed, fingerprint=fingerprint)


def _as_toml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_toml(each) for key, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_as_toml(each) for each in value]
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    return value if isinstance(value, str | int | float) else name_of(value)
