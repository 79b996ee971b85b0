"""Differentially private set union (Gopi et al. 2020), in passes that each leave out the words already found."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fedmeta.privacy.event import Event
from fedmeta.privacy.guarantees import Pass
from fedmeta.privacy.noise import add_gaussian, grid_for
from fedmeta.privacy.randomness import Stream

WORDS_PER_UNIT = 100
# Each pass's share of the precision, and of the thresholds' delta. The first only clears the commonest words away.
_SHARES = (0.125, 0.875)
# Multiples of this add up without rounding.
_WEIGHT_UNIT = 2.0**-20
# Keeps floating-point rounding from taking the passes past their event.
_MARGIN = 1 + 1e-9

Indices = NDArray[np.int64]


class Holdings(NamedTuple):
    """A row for each distinct word of each unit. A unit's rows are together, with the words that it prefers first."""

    spellings: list[str]
    words: Indices
    units: Indices
    clients: Indices

    @classmethod
    def of(cls, clients: Iterable[Iterable[Sequence[str]]]) -> Self:
        """From the distinct words of each unit of each client."""
        ids: dict[str, int] = {}
        words, sizes, owners = array("q"), array("q"), array("q")
        for client, units in enumerate(clients):
            for unit in units:
                words.extend([ids.setdefault(word, len(ids)) for word in unit])
                sizes.append(len(unit))
                owners.append(client)
        of_rows = np.repeat(np.arange(len(sizes)), np.array(sizes, np.int64))
        # By spelling, so that a seed gives each word the same noise in whatever order the clients are read.
        spellings, places = sorted(ids), np.empty(len(ids), np.int64)
        places[[ids[word] for word in spellings]] = np.arange(len(ids))
        return cls(spellings, places[np.array(words, np.int64)], of_rows, np.array(owners, np.int64)[of_rows])


@dataclass(frozen=True)
class SetUnion:
    """Its output is that of the Gaussian `event`, unless a word passes that only one neighbour's totals have.

    That has a chance of at most `threshold_delta`, which adds to the event's delta.
    """

    deviation: float
    """Of the one Gaussian release that the passes amount to. A unit's weights have a norm of at most 1."""
    threshold_delta: float
    reach: int = 1
    """The most units that differ between neighbours."""

    def event(self, sensitivity: float) -> Event:
        return Event(self.deviation / sensitivity, 1.0, 1)

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        deviations = [self.deviation / math.sqrt(share) * _MARGIN for share in _SHARES]
        return tuple(
            Pass(deviation, threshold_for(deviation, self.threshold_delta * share, WORDS_PER_UNIT, self.reach))
            for deviation, share in zip(deviations, _SHARES, strict=True)
        )

    def choose(self, holdings: Holdings, stream: Stream, *, without_largest_client: bool) -> list[str]:
        """By pass, and then by noised total."""
        return list(self._chosen(holdings, stream, without_largest_client))

    def _chosen(self, holdings: Holdings, stream: Stream, without_largest_client: bool) -> Iterator[str]:
        is_open = np.ones(len(holdings.spellings), np.bool_)
        for each in self.passes:
            totals = word_totals(holdings, is_open, without_largest_client=without_largest_client)
            candidates = np.flatnonzero(totals)
            noised = totals[candidates]
            add_gaussian(noised, each.deviation, stream)
            # The whole cell lies above the threshold, so the grid raises no word's chance.
            passes = noised - grid_for(each.deviation) / 2 >= each.threshold
            is_open[candidates[passes]] = False
            found = zip((-noised[passes]).tolist(), (holdings.spellings[i] for i in candidates[passes]), strict=True)
            yield from (word for _, word in sorted(found))


def word_totals(holdings: Holdings, is_open: NDArray[np.bool_], *, without_largest_client: bool) -> NDArray[np.float64]:
    """Each unit gives its first open words the weight `1 / sqrt(their number)`.

    Without its largest client's part, a total still moves by no more than a weight does, and in the same direction.
    A word that one client alone holds then has none.
    """
    rows = np.flatnonzero(is_open[holdings.words])
    units = holdings.units[rows]
    is_kept = np.arange(len(rows)) - units.searchsorted(units) < WORDS_PER_UNIT
    rows, units = rows[is_kept], units[is_kept]
    weights = 1 / np.sqrt(np.bincount(units)[units]) // _WEIGHT_UNIT * _WEIGHT_UNIT
    words, size = holdings.words[rows], len(is_open)
    totals = np.bincount(words, weights, size).astype(np.float64)
    if without_largest_client and len(rows):
        pairs, pair_of = np.unique(holdings.clients[rows] * size + words, return_inverse=True)
        largest = np.zeros(size)
        np.maximum.at(largest, pairs % size, np.bincount(pair_of, weights))
        totals -= largest
    return totals


def threshold_for(deviation: float, delta: float, words_per_unit: int, reach: int = 1) -> float:
    """With a chance of `1 - delta`, it stops all the words that so many units alone hold."""
    words = np.arange(1, reach * words_per_unit + 1)
    chance_of_each = -np.expm1(math.log1p(-delta) / words)
    # Several units may all put their whole weight on one of the words.
    weight = 1 / np.sqrt(words) if reach == 1 else reach
    return float(np.max(weight - deviation * ndtri(chance_of_each)))
