"""Shared noise: the settings that follow from the roster and the budget. It reads public numbers alone."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from scipy.stats import binom

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.models.settings import ModelSettings
from fedmeta.privacy.settings import MechanismSettings, Sharing
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.scenario.complaints import explain
from fedmeta.scenario.schema import Scenario

_ROUNDS = 100
_PARTICIPATIONS = 8


def with_warm_start(model: ModelSettings, federation: Federation) -> ModelSettings:
    return model.with_defaults({"warm_start": federation.public_text is not None and model.weights is None})


def with_sharing_defaults(
    scenario: Scenario, federation: Federation, sizes: Mapping[str, int], expected_records: int | None
) -> Scenario:
    """`sizes` are the nominal ones, by client."""
    tables: dict[str, dict[str, Any]] = {
        "server": {"cohort": math.ceil(len(sizes) * _PARTICIPATIONS / _ROUNDS)},
        "client": {"max_participations": _PARTICIPATIONS, "batch_size": _common_size(sizes, expected_records)},
    }
    changed = {name: getattr(scenario, name).with_defaults(defaults) for name, defaults in tables.items()}
    return scenario.model_copy(update=changed | {"model": with_warm_start(scenario.model, federation)})


def sharing_of(
    scenario: Scenario, sizes: Mapping[str, int], expected_records: int | None, places: int
) -> Sharing | None:
    """Raises `InputError` for a cohort that could not give a sum. `places` is the roster that was planned for."""
    privacy = scenario.privacy
    if privacy.secure_aggregation is None:
        return None
    try:
        tolerance = privacy.secure_aggregation.tolerance(min(scenario.server.cohort, places))
    except ValidationError as error:
        raise InputError(
            f"{explain(error).lstrip(': ')}. Raise server.cohort, of the {len(sizes):,} clients that train, or lower "
            "privacy.secure_aggregation.dropouts or .colluders"
        ) from None
    if (chance := chance_of_a_sum(scenario, tolerance, len(sizes))) < 1 / 2:
        raise InputError(lost_rounds(tolerance, chance))
    whole_updates = MechanismSettings(**privacy.global_.model_dump(exclude={"adaptive"}))
    return Sharing(
        tolerance=tolerance,
        nominal_records=_common_size(sizes, expected_records),
        global_=whole_updates if privacy.shared == "global" else None,
    )


def chance_of_a_sum(scenario: Scenario, tolerance: Tolerance, clients: int) -> float:
    """At least this, in a simulated round."""
    sizes, availability = range(tolerance.survivors, tolerance.cohort + 1), scenario.availability
    chosen = binom.pmf(sizes, clients, availability.online)
    chosen[-1] = binom.sf(tolerance.cohort - 1, clients, availability.online)
    return float(chosen @ binom.sf(tolerance.survivors - 1, sizes, 1 - availability.dropout))


def lost_rounds(tolerance: Tolerance, chance: float) -> str:
    return (
        f"Secure aggregation needs {tolerance.survivors:,} clients of a cohort of {tolerance.cohort:,}, and under "
        f"[availability] up to {1 - chance:.0%} of the rounds would have fewer. Raise "
        "privacy.secure_aggregation.dropouts, or change server.cohort."
    )


def _common_size(sizes: Mapping[str, int], expected_records: int | None) -> int:
    return expected_records or round(sum(sizes.values()) / len(sizes))
