"""What several runs on the same clients cost together."""

import math
from collections.abc import Sequence

from fedmeta.privacy.guarantees import Ancestor, Cost, Guarantee, Guarantees, StudyCost, Total, Units
from fedmeta.privacy.settings import GUARANTEE_NAMES

_NO_RECORD = Total(epsilon=0, delta=0, neighbours="record_added_or_removed")
_NO_CLIENT = Total(epsilon=0, delta=0, neighbours="client_data_replaced")
FREE = Cost(task_global=_NO_RECORD, local=_NO_CLIENT, global_=_NO_CLIENT)


def compose(costs: Sequence[Guarantees | Cost]) -> Cost:
    """Epsilons add and deltas add, which holds even if each run was chosen after seeing the last."""
    # A free part's neighbours must not weaken those of the others.
    paid = [each for each in costs if not (isinstance(each, Cost) and each.is_free)] or [FREE]
    return Cost.model_validate({name: _total([each[name] for each in paid]) for name in GUARANTEE_NAMES})


def study_cost(trials: Sequence[Guarantees]) -> StudyCost:
    return StudyCost(trials=len(trials), **dict(compose(trials)))


def cost_for(units: Units | None, earlier: Ancestor) -> Cost:
    """What an earlier run guarantees to these units. It may have read the same people, in other units."""
    if units is None or earlier.units is None or earlier.is_free:
        return earlier
    same_clients, same_records = earlier.units.client == units.client, earlier.units.record == units.record
    local, global_ = (earlier.local, earlier.global_) if same_clients else (Total(), Total())
    # Local privacy covers any record that lies within one client.
    implied = Total() if local.epsilon is None else local.model_copy(update={"neighbours": "record_added_or_removed"})
    other = Total() if units.spans_clients else implied
    return Cost(task_global=earlier.task_global if same_records else other, local=local, global_=global_)


def _total(guarantees: Sequence[Guarantee | Total]) -> Total:
    kinds = {each.neighbours for each in guarantees}
    # Among mixed neighbours, the sum is stated for the kind that every trial covers.
    common = next((kind for kind in ("record_replaced_by_blank", "client_data_replaced") if kind in kinds), None)
    epsilon = delta = 0.0
    for each in guarantees:
        if each.epsilon is None or each.delta is None:
            return Total()
        if common == "client_data_replaced" and each.neighbours == "client_contributes_nothing":
            # Replacing a client's data is two steps: take one contribution away, and add another.
            epsilon += 2 * each.epsilon
            delta += each.delta * (1 + math.exp(min(each.epsilon, 700)))
        else:
            epsilon += each.epsilon
            delta += each.delta
    return Total(epsilon=epsilon, delta=delta, neighbours=common or kinds.pop()) if delta < 1 else Total()
