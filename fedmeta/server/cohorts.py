"""Chooses each round's clients among those with budget left."""

from collections.abc import Sequence

import numpy as np

from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.randomness import Stream


class CohortChooser:
    def __init__(self, ledger: Ledger, cohort: int) -> None:
        self._budgets, self._cohort = ledger.budgets, cohort
        self._roster: Sequence[str] = list(ledger.budgets.allowances)
        charged = ledger.participations()
        self._used = np.array([charged[client] for client in self._roster])

    @property
    def all_spent(self) -> bool:
        return bool(self._used.min() >= self._budgets.participations)

    def choose(self, stream: Stream) -> list[str]:
        """The next cohort, whose participations now count as used."""
        if self._budgets.cohorts is not None:
            # The sample is drawn from the whole roster, and a spent client in it is not replaced.
            drawn = self._budgets.cohorts.draw(len(self._roster), stream)
        else:
            # The least used go first, in random order, so that every round is full until the last.
            last = min(self._cohort, len(self._roster)) - 1
            drawn = np.sort(np.argpartition(self._used + stream.uniform(len(self._roster)) / 2, last)[: last + 1])
        chosen = drawn[self._used[drawn] < self._budgets.participations]
        self._used[chosen] += 1
        return [self._roster[index] for index in chosen]
