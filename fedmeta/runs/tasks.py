"""Picks the task that a scenario's data calls for."""

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.generated.convex import ConvexProblems, QuadraticProblems
from fedmeta.errors import InputError
from fedmeta.models.convex import LogisticTask, QuadraticTask
from fedmeta.models.language import LanguageTask
from fedmeta.models.spec import TaskSpec
from fedmeta.scenario.schema import Scenario

_CLIENT_KEYS_FOR_TEXT = {
    "adafest": "its model has no embedding table",
    "embedding_rows": "its model has no embedding table",
    "windows": "each of its records is one window",
}


def task_of(scenario: Scenario, federation: Federation) -> TaskSpec:
    if isinstance(problems := federation.store, ConvexProblems):
        _refuse_language_settings(scenario)
        kind = QuadraticTask if isinstance(problems, QuadraticProblems) else LogisticTask
        return kind(dimension=problems.dimension)
    vocabulary = federation.vocabulary
    assert vocabulary is not None
    return LanguageTask(
        model=scenario.model,
        vocabulary=vocabulary.size,
        window=scenario.data.window,
        unknown_id=vocabulary.unknown_id,
    )


def _refuse_language_settings(scenario: Scenario) -> None:
    # A run's own scenario.toml spells out every default, so only a changed value is a mistake.
    reasons = {
        f"model.{key}": "its model is one linear map of data.dimension weights"
        for key in scenario.model.model_dump(exclude_defaults=True)
    }
    changed = scenario.client.model_dump(exclude_defaults=True)
    reasons |= {f"client.{key}": reason for key, reason in _CLIENT_KEYS_FOR_TEXT.items() if key in changed}
    for key, reason in reasons.items():
        raise InputError(f"{key} does not apply to data.source = {scenario.data.source!r}: {reason}")
