"""Chooses each round's clients among those with budget left, in a time that does not depend on the roster."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.stats import binom

from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.randomness import Stream


class CohortChooser:
    """Each client can be reached in a round with the chance `online`. The others are not chosen."""

    def __init__(self, ledger: Ledger, cohort: int, online: float = 1.0) -> None:
        self._budgets, self._cohort, self._online = ledger.budgets, cohort, online
        self._roster: Sequence[str] = list(ledger.budgets.calibrations)
        self._used = np.zeros(len(self._roster), np.int64)
        # The roster from least to most used, each client's place in that, and the end of each number of uses.
        self._order, self._place = np.arange(len(self._roster)), np.arange(len(self._roster))
        self._ends = [len(self._roster)]
        # The order depends on that of the charges, and a resumed run must choose as an unbroken one does.
        for client in ledger.charged_clients():
            self.count(client)

    @property
    def all_spent(self) -> bool:
        return bool(self._used[self._order[0]] >= self._budgets.participations)

    def choose(self, stream: Stream) -> list[str]:
        """The next cohort, whose participations now count as used."""
        if (mechanism := self._budgets.cohorts) is not None:
            # The sample is drawn from the whole roster, and a spent or absent client in it is not replaced.
            size = _binomial(len(self._roster), mechanism.rate, stream)
            sample = _subset(len(self._roster), size, stream)
            is_online = stream.uniform(size) <= self._online
            chosen = [each for each, online in zip(sample, is_online, strict=True) if online and self._has_budget(each)]
        else:
            chosen = self._least_used(stream)
        for index in chosen:
            self._count(index)
        return [self._roster[index] for index in chosen]

    def count(self, client: str) -> None:
        """Take note of a participation that `choose` did not give out."""
        self._count(self._indices[client])

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {client: index for index, client in enumerate(self._roster)}

    def _has_budget(self, index: int) -> bool:
        return bool(self._used[index] < self._budgets.participations)

    def _least_used(self, stream: Stream) -> list[int]:
        """They go first, in random order, so that every round is full until the last."""
        chosen: list[int] = []
        start = 0
        while len(chosen) < self._cohort and start < len(self._roster) and self._has_budget(self._order[start]):
            equals = self._order[start : self._ends[self._used[self._order[start]]]]
            size = min(self._cohort - len(chosen), _binomial(len(equals), self._online, stream))
            chosen += equals[_subset(len(equals), size, stream)].tolist()
            start += len(equals)
        return sorted(chosen)

    def _count(self, index: int) -> None:
        """The client trades places with the last of its equals, which makes it the first of those above."""
        used = self._used[index]
        if used + 1 == len(self._ends):
            self._ends.append(len(self._roster))
        self._ends[used] -= 1
        here, there = self._place[index], self._ends[used]
        other = self._order[there]
        self._order[here], self._order[there] = other, index
        self._place[other], self._place[index] = here, there
        self._used[index] += 1


def _binomial(population: int, rate: float, stream: Stream) -> int:
    """The size of a Poisson sample. Given its size, such a sample is a uniform subset."""
    return population if rate == 1 else int(binom.ppf(stream.uniform(1)[0], population, rate))


def _subset(population: int, size: int, stream: Stream) -> list[int]:
    """Floyd's algorithm: `size` numbers below `population`, ascending, with every such set equally likely."""
    bits = np.empty(size, np.uint64)
    if size:
        stream.fill(bits)
    chosen: set[int] = set()
    for last, random in enumerate(bits.tolist(), start=population - size):
        pick = random % (last + 1)
        chosen.add(last if pick in chosen else pick)
    return sorted(chosen)
