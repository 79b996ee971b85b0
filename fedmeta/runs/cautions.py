"""Settings that are allowed, but that probably give less than the user expects."""

from collections.abc import Iterator

from fedmeta.evaluation.holdout import Holdout
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.guarantees import Guarantees
from fedmeta.runs.server_rate import largest_weight
from fedmeta.runs.sharing import chance_of_a_sum, lost_rounds
from fedmeta.runs.text_cautions import text_cautions
from fedmeta.scenario.schema import Scenario
from fedmeta.tasks.settings import CLASSIFICATION

_LARGEST_DELTA_TIMES_UNITS = 0.1
_LARGEST_SAFE_EPSILON = 30
_LEAST_CHANCE_OF_A_SUM = 0.95


def cautions(scenario: Scenario, holdout: Holdout, budgets: Budgets, guarantees: Guarantees) -> Iterator[str]:
    # Nominal sizes, so that not even a warning depends on a private count.
    records = round(
        sum(count * each.batches.divisor / each.batches.rate for each, count in budgets.clients_by_calibration.items())
    )
    for name in scenario.privacy.protect:
        guarantee = guarantees[name]
        if guarantee.basis != "mechanism" or guarantee.epsilon is None or guarantee.delta is None:
            yield f"privacy.{name}.noise_multiplier is 0: this mechanism clips, and guarantees nothing."
            continue
        units, noun = (records, "nominal records") if name == "task_global" else (len(budgets.calibrations), "clients")
        if guarantee.delta * units > _LARGEST_DELTA_TIMES_UNITS:
            yield (
                f"privacy.{name}.delta is {guarantee.delta:g}, which is not small beside one over the {units:,} "
                f"{noun} that it protects. For real data, keep it below {_LARGEST_DELTA_TIMES_UNITS / units:.1g}."
            )
        if guarantee.epsilon > _LARGEST_SAFE_EPSILON:
            yield f"The {name} epsilon is above {_LARGEST_SAFE_EPSILON}. It promises next to nothing."
    if sharing := budgets.sharing:
        if (chance := chance_of_a_sum(scenario, sharing.tolerance, len(budgets.calibrations))) < _LEAST_CHANCE_OF_A_SUM:
            yield lost_rounds(sharing.tolerance, chance)
    elif (weight := largest_weight(scenario, budgets)) < 1:
        yield (
            f"Every site has declared a smaller size than the scenario's client.nominal_records, so none has a weight "
            f"above {weight:.2g}. A learning rate that was set by hand moves the model that much less."
        )
    if scenario.client.clipping is not None and "task_global" not in scenario.privacy.protect:
        yield "client.clipping has no effect, since only task-global privacy clips records."
    evaluation = scenario.evaluation
    if evaluation.clients and not holdout.scored_group:
        yield (
            f"No client fell in the {evaluation.group} group, so nothing is scored. Raise "
            f'data.{evaluation.group}_fraction, or set evaluation.holdout = "records".'
        )
    is_labelled = scenario.task_name == CLASSIFICATION
    yield from text_cautions(
        scenario.data, holdout, is_pretrained=scenario.model.is_pretrained, is_labelled=is_labelled
    )
