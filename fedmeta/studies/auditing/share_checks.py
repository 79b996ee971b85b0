"""What the sum's epsilon needs of each reply. Looking at replies is far sharper than a game, and gives no epsilon."""

import math
from collections.abc import Iterator

import torch
from scipy.stats import chi2

from fedmeta.studies.auditing.canaries import CROWD, Cliff, canary_records
from fedmeta.studies.auditing.cohort import WorstCohort

_VALUES_MEASURED = 100_000
_FALSE_ALARM = 1e-6
# Four roundings of half a cell each, and a generous part of a clip for sums in float32.
_CELLS_OF_ROUNDING, _CLIPS_OF_ROUNDING = 2, 0.5


def missing_noise(cohort: WorstCohort, multiplier: float) -> Iterator[str]:
    """Whether the fewest honest clients' shares add up to the claimed noise. It sees a shortfall of about 1%."""
    clients = min(cohort.honest, math.ceil(_VALUES_MEASURED / cohort.parameters))
    rounds = range(math.ceil(_VALUES_MEASURED / (clients * cohort.parameters)))
    shares = torch.cat([cohort.shares(round_, clients) for round_ in rounds])
    squares = cohort.honest * float(shares.square().sum()) * (cohort.mechanism.grid / cohort.mechanism.clip) ** 2
    if squares < chi2.ppf(_FALSE_ALARM, shares.numel()) * multiplier**2:
        yield (
            f"In a cohort of {cohort.size:,}, a sum is revealed with {cohort.honest:,} honest clients, whose shares "
            f"add up to a noise multiplier of {math.sqrt(squares / shares.numel()):.3g}. The claim needs "
            f"{multiplier:.3g}."
        )


def second_step(cohort: WorstCohort, cliff: Cliff) -> Iterator[str]:
    """Whether a reply is linear in its records: under the same noise, a second crowd adds what the first did."""
    records, mechanism = canary_records(cohort.plan, 3 * CROWD // 2), cohort.mechanism
    # Only the last is over the cliff.
    none, one, two = (
        cohort.unsampled_reply(cliff.weights, records[:count]) for count in (0, len(records) // 2, len(records))
    )
    bend = (
        float(((two - 2 * one + none).abs() - _CELLS_OF_ROUNDING).clamp(min=0).norm()) * mechanism.grid / mechanism.clip
    )
    if bend > _CLIPS_OF_ROUNDING:
        yield (
            f"A reply is {bend:.3g} clips away from a sum of its records' gradients at the weights that were sent. "
            "Records that react to each other can amplify one, and a share of the noise does not cover that."
        )
