"""The numbers of a ring: the fewest neighbours that keep a round private and likely to finish."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmeta.privacy.tolerance import GRAPH_FAILURE, Tolerance

SPOILED_ROUND = 1e-3
"""The most that the chance may be that the tolerated drop-outs, falling at random, cost a ring its sum."""
FOOLED_HOLDER = 0.03
"""The most that the chance may be that a holder's sample of signatures passes for a minority's set of survivors.

The threshold allows for such holders, so this trades signature checks against shares, and no privacy."""


class Ring(NamedTuple):
    reach: int
    """Neighbours on each side."""
    threshold: int
    """The shares that give a secret."""
    stretch_colluders: int
    """Each stretch of `reach` places must have more survivors than this."""
    sampled_signatures: int


@cache
def choose_ring(tolerance: Tolerance) -> Ring | None:
    """None if no ring is sparser than the complete graph. Each of the two leaks gets half of `GRAPH_FAILURE`."""
    places, dropouts, colluders = tolerance.cohort, tolerance.dropouts, tolerance.colluders
    sampled, fooled = _signature_sample(tolerance)
    for reach in range(1, places // 2):
        # To cut a ring takes two disjoint stretches with no honest survivor. Their counts of colluders are negatively
        # associated, so the chance for both is at most the square of the chance for one.
        cut = math.comb(places, 2) * _tails(_hypergeometric(places, colluders, reach)) ** 2
        too_many = int(np.argmax(cut <= GRAPH_FAILURE / 2))
        spoiled = places * _tails(_hypergeometric(places, dropouts, reach))[reach - too_many + 1]
        if spoiled > SPOILED_ROUND:
            continue
        holders = 2 * reach + 1
        leaking = np.convolve(_hypergeometric(places - 1, colluders, holders - 1), _binomial(holders, fooled))
        threshold = int(np.argmax(places * _tails(leaking) <= GRAPH_FAILURE / 2))
        if threshold > holders:
            continue
        spoiled += places * _tails(_hypergeometric(places, dropouts, holders))[holders - threshold + 1]
        if spoiled <= SPOILED_ROUND:
            return Ring(reach, threshold, too_many - 1, sampled)
    return None


def _signature_sample(tolerance: Tolerance) -> tuple[int, float]:
    """How many signatures a holder checks, and the chance that it is fooled all the same."""
    # Honest clients sign once, so at most one set of survivors has more valid signatures than this.
    valid = (tolerance.cohort + tolerance.colluders) // 2
    sampled, fooled = 0, 1.0
    while fooled > FOOLED_HOLDER:
        fooled *= (valid - sampled) / (tolerance.survivors - sampled)
        sampled += 1
    return sampled, fooled


def _tails(chances: NDArray[np.floating]) -> NDArray[np.float64]:
    """The chance of k or more, up to the first k that is out of range."""
    return np.append(np.cumsum(chances[::-1], dtype=np.float64)[::-1], 0.0)


def _hypergeometric(total: int, marked: int, drawn: int) -> NDArray[np.float64]:
    ways = [_log_choose(marked, hits) + _log_choose(total - marked, drawn - hits) for hits in range(drawn + 1)]
    return np.exp(np.array(ways, np.float64) - _log_choose(total, drawn))


def _binomial(trials: int, chance: float) -> NDArray[np.float64]:
    chances = np.ones(1)
    for _ in range(trials):
        chances = np.convolve(chances, [1 - chance, chance])
    return chances


def _log_choose(total: int, chosen: int) -> float:
    if chosen > total:
        return -math.inf
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
