"""What several runs on the same clients cost together."""

import math
from collections.abc import Sequence

from fedmeta.privacy.guarantees import Guarantee, Guarantees, StudyCost, Total
from fedmeta.privacy.settings import GUARANTEE_NAMES


def study_cost(trials: Sequence[Guarantees]) -> StudyCost:
    """Epsilons add and deltas add, which holds even if each trial was chosen after seeing the last."""
    totals = {name: _total([trial[name] for trial in trials]) for name in GUARANTEE_NAMES}
    return StudyCost.model_validate({"trials": len(trials), **totals})


def _total(guarantees: Sequence[Guarantee]) -> Total:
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
