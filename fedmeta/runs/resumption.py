"""What may change between a run and its resumption."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.evaluation.settings import PersonalizationSettings
from fedmeta.runs.folder import RunFolder, is_unbegun
from fedmeta.runs.preparation import Preparation
from fedmeta.runs.tasks import federation_of
from fedmeta.scenario.loading import load_scenario, scenario_to_toml
from fedmeta.scenario.schema import Scenario
from fedmeta.scenario.sweep import dotted
from fedmeta.server.checkpoint import Origin
from fedmeta.simulation.settings import SimulationSettings

PLACES = ("source", "tokenizer", "public", "public_clients")
"""The keys of `[data]` that may change, since the data's fingerprint covers what they name."""
DECLARATIONS = {"data.record_scope": "client", "data.each_row_is_a_record": True}
"""These only state how the data is read without them, so what was begun without one may go on with it.

Another value would change the records or the noise, and claim for the earlier rounds what they never gave.
"""


def origin_of(preparation: Preparation) -> Origin:
    return Origin(scenario=scenario_to_toml(preparation.scenario), data=preparation.federation.fingerprint)


def federation_as_begun(scenario: Scenario, runs: Iterable[RunFolder]) -> Federation:
    """With the vocabulary that these runs built, though a later version may build another from the same text.

    The fingerprint still covers that text, and the stored vocabulary too.
    """
    federation = federation_of(scenario)
    if (
        federation.vocabulary is None
        or federation.awaited_words
        or scenario.data.tokenizer
        or scenario.model.pretrained
    ):
        return federation
    stored = None
    with suppress(InputError):  # A damaged one is built and written again.
        # What a try that never began has left is checked against nothing, and may hold private words.
        begun = (each for each in runs if each.checkpoint.is_file() and not is_unbegun(each.path))
        stored = next((Vocabulary.from_file(each.tokenizer) for each in begun), None)
    if stored is None or stored.to_json() == federation.vocabulary.to_json():
        return federation
    return federation_of(scenario, vocabulary=stored)


def with_first_rate(preparation: Preparation, stored: Origin) -> Preparation:
    """An automatic server rate stays the one that the run began with, though a later version may derive another."""
    if not preparation.has_automatic_rate:
        return preparation
    scenario = preparation.scenario
    first = _first_scenario(stored, scenario.model_dump()).server.learning_rate
    server = scenario.server.model_copy(update={"learning_rate": first})
    return replace(preparation, scenario=scenario.model_copy(update={"server": server}))


def require_same_run(stored: Origin, given: Origin) -> None:
    """`stored` comes from the checkpoint, since a user may edit the folder's own scenario."""
    now = tomllib.loads(given.scenario)
    before, after = _fixed_settings(_first_scenario(stored, now)), _fixed_settings(load_scenario(now))
    for key in before | after:
        if before.get(key) != after.get(key):
            raise InputError(f"cannot resume: {key} was {before.get(key)!r} and is now {after.get(key)!r}")
    if stored.data != given.data:
        what = "the data or the pretrained model" if "pretrained" in now["model"] else "the data"
        raise InputError(f"cannot resume: {what} has changed since the run began")


def declarations_in(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in dotted(table) if (key, value) in list(DECLARATIONS.items())}


def _first_scenario(stored: Origin, now: Mapping[str, Any]) -> Scenario:
    """With the declarations made since, without which it may no longer be valid."""
    try:
        first = tomllib.loads(stored.scenario)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"cannot resume: the checkpoint's scenario is damaged: {error}") from None
    stated = dict(dotted(first))
    return load_scenario(first, {key: value for key, value in declarations_in(now).items() if key not in stated})


def _fixed_settings(scenario: Scenario) -> dict[str, Any]:
    """Workers, scoring and the places of files may change. The data's content is checked by its fingerprint."""
    # A seeded replay is free only if it repeats the lost rounds bit for bit.
    arithmetic = set() if scenario.seed is None else {"gradients", "device"}
    # The losses that decide an early stop must stay comparable.
    stopping = scenario.server.early_stopping
    personalization = () if stopping and stopping.score == "personalized" else PersonalizationSettings.model_fields
    free: dict[str, Any] = {
        "simulation": SimulationSettings.model_fields.keys() - arithmetic,
        "compare": True,
        "sweep": True,
        "data": set(PLACES),
        "model": {"weights", "pretrained"},
        "evaluation": {"clients", "every", "baselines", *personalization},
    }
    return {key: value for key, value in dotted(scenario.model_dump(exclude=free)) if value != {}}
