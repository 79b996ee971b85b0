"""What several runs on the same clients cost together."""

import math
from collections.abc import Sequence

from fedmeta.privacy.guarantees import Ancestor, Cost, Guarantee, Guarantees, StudyCost, Total, Units
from fedmeta.privacy.settings import GUARANTEE_NAMES

_NO_RECORD = Total(epsilon=0, delta=0, neighbours="record_added_or_removed")
_NO_CLIENT = Total(epsilon=0, delta=0, neighbours="client_data_replaced")
_SEVERAL_ASSUMPTIONS = "Each run that shared its noise had as many honest clients as its own privacy.json assumes."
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
    epsilon = delta = alone = 0.0
    for each in guarantees:
        if each.epsilon is None or each.delta is None:
            return Total()
        weakest = (math.inf if each.epsilon_alone is None else each.epsilon_alone) if each.assumes else each.epsilon
        # Replacing a client's data is two steps: take one contribution away, and add another.
        is_two_steps = common == "client_data_replaced" and each.neighbours == "client_contributes_nothing"
        epsilon += each.epsilon * (1 + is_two_steps)
        # The second step multiplies delta by e^epsilon, so one delta cannot serve both epsilons.
        alone += math.inf if is_two_steps and each.assumes else weakest * (1 + is_two_steps)
        delta += each.delta * (1 + is_two_steps * math.exp(min(each.epsilon, 700)))
    if delta >= 1:
        return Total()
    trusts = next((each.trusts for each in guarantees if each.trusts), None)
    total = Total(epsilon=epsilon, delta=delta, neighbours=common or kinds.pop(), trusts=trusts)
    if not (assumptions := {each.assumes for each in guarantees if each.assumes}):
        return total
    assumes = assumptions.pop() if len(assumptions) == 1 else _SEVERAL_ASSUMPTIONS
    is_any_left = alone < math.inf and not trusts
    return total.model_copy(update={"assumes": assumes, "epsilon_alone": alone if is_any_left else None})
