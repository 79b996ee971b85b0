"""What the clients of a run with shared noise agree on, and whether its rounds can give sums."""

from collections.abc import Mapping

from pydantic import ValidationError
from scipy.stats import binom

from fedmeta.errors import InputError
from fedmeta.privacy.settings import MechanismSettings, Sharing
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.scenario.complaints import explain
from fedmeta.scenario.schema import Scenario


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
    whole_updates = MechanismSettings(**privacy.global_.model_dump(include=set(MechanismSettings.model_fields)))
    return Sharing(
        tolerance=tolerance,
        nominal_records=common_size(sizes, expected_records),
        global_=whole_updates if privacy.shared == "global" else None,
    )


def chance_of_a_sum(scenario: Scenario, tolerance: Tolerance, clients: int) -> float:
    """In a simulated round, while every client has budget left."""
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


def common_size(sizes: Mapping[str, int], expected_records: int | None) -> int:
    """`sizes` are the nominal ones, by client."""
    return expected_records or round(sum(sizes.values()) / len(sizes))
