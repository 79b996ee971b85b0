"""Chooses each round's clients among those with budget left."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.stats import binom

from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.toeplitz import Turns


class Sampler(ABC):
    """Each client can be reached in a round with the chance `online`. The others are not chosen."""

    def __init__(self, ledger: Ledger, online: float) -> None:
        self._online, self._participations = online, ledger.budgets.rounds_of_a_client
        self._roster = list(ledger.budgets.calibrations)
        self._used = np.zeros(len(self._roster), np.int64)
        # In the order of the charges, since a resumed run must choose as an unbroken one does.
        for client in ledger.charged_clients():
            self.count(client)

    @property
    def all_spent(self) -> bool:
        return bool(self._used.min() >= self._participations)

    @property
    def participations_left(self) -> int:
        return int((self._participations - self._used).clip(min=0).sum())

    def choose(self, stream: Stream) -> list[str]:
        """The next cohort, whose participations now count as used."""
        for index in (chosen := self._draw(stream)):
            self._count(index)
        return [self._roster[index] for index in chosen]

    def count(self, client: str) -> None:
        """Take note of a participation that `choose` did not give out."""
        self._count(self._indices[client])

    @abstractmethod
    def _draw(self, stream: Stream) -> list[int]: ...

    def _count(self, index: int) -> None:
        self._used[index] += 1

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {client: index for index, client in enumerate(self._roster)}

    def _has_budget(self, index: int) -> bool:
        return bool(self._used[index] < self._participations)


class PoissonSampler(Sampler):
    """What the global mechanism's event assumes. A spent or absent client in the sample is not replaced."""

    def __init__(self, ledger: Ledger, rate: float, online: float) -> None:
        super().__init__(ledger, online)
        self._rate = rate

    def _draw(self, stream: Stream) -> list[int]:
        sample = _subset(len(self._roster), _binomial(len(self._roster), self._rate, stream), stream)
        is_online = stream.uniform(len(sample)) <= self._online
        return [each for each, online in zip(sample, is_online, strict=True) if online and self._has_budget(each)]


class LeastUsedSampler(Sampler):
    """The least used go first, in random order, so every round is full until the last. It amplifies nothing."""

    def __init__(self, ledger: Ledger, cohort: int, online: float) -> None:
        self._cohort, clients, sharing = cohort, len(ledger.budgets.calibrations), ledger.budgets.sharing
        # Fewer could not give a sum, and would be charged in vain.
        self._fewest = sharing.tolerance.survivors if sharing else 0
        # The roster from least to most used, each client's place in that, and the end of each number of uses.
        self._order, self._place, self._ends = np.arange(clients), np.arange(clients), [clients]
        super().__init__(ledger, online)

    def _draw(self, stream: Stream) -> list[int]:
        chosen: list[int] = []
        start = 0
        while len(chosen) < self._cohort and start < len(self._roster) and self._has_budget(self._order[start]):
            equals = self._order[start : self._ends[self._used[self._order[start]]]]
            size = min(self._cohort - len(chosen), _binomial(len(equals), self._online, stream))
            chosen += equals[_subset(len(equals), size, stream)].tolist()
            start += len(equals)
        return sorted(chosen) if len(chosen) >= self._fewest else []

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
        super()._count(index)


class TurnSampler(Sampler):
    """Turns go round the roster, `cohort` a round. A client that is offline or must still wait keeps its turn.

    Whether a client is chosen follows from its own place and past alone, so no client can change who else is.
    """

    def __init__(self, ledger: Ledger, cohort: int, turns: Turns, online: float) -> None:
        clients = len(ledger.budgets.calibrations)
        self._cohort, self._separation, self._round = (
            min(cohort, clients),
            turns.min_separation,
            ledger.rounds_charged(),
        )
        # The first round of each client's next turn, and the first in which it has waited long enough.
        self._turn, self._rested = np.arange(clients) // self._cohort + 1, np.zeros(clients, np.int64)
        super().__init__(ledger, online)
        for client, round_ in ledger.latest_rounds():
            self._rested[self._indices[client]] = round_ + self._separation

    def _draw(self, stream: Stream) -> list[int]:
        self._round += 1
        is_chosen = (self._turn <= self._round) & (self._rested <= self._round) & (self._used < self._participations)
        if self._online < 1:
            is_chosen &= stream.uniform(len(self._roster)) <= self._online
        chosen = np.flatnonzero(is_chosen)
        self._rested[chosen] = self._round + self._separation
        return list(map(int, chosen))

    def _count(self, index: int) -> None:
        super()._count(index)
        self._turn[index] = (self._used[index] * len(self._roster) + index) // self._cohort + 1


def sampler_for(ledger: Ledger, cohort: int, online: float = 1.0) -> Sampler:
    """By the ledger's own budgets, so that the pattern that is accounted is the one that is enforced."""
    if (mechanism := ledger.budgets.cohorts) is None:
        return LeastUsedSampler(ledger, cohort, online)
    if turns := ledger.budgets.turns:
        return TurnSampler(ledger, round(mechanism.divisor), turns, online)
    return PoissonSampler(ledger, mechanism.rate, online)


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
