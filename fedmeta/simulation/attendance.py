"""Decides which of a cohort's updates arrive: some clients drop out, and some are lost with their worker."""

from collections import Counter

from fedmeta.privacy.ledger import BudgetExceededError, Ledger
from fedmeta.privacy.randomness import KeySource
from fedmeta.server.cohorts import CohortChooser

COUNTS = ("dropped_out", "redone", "lost")


class Attendance:
    def __init__(self, ledger: Ledger, chooser: CohortChooser, keys: KeySource, dropout: float) -> None:
        self._ledger, self._chooser, self._keys, self._dropout = ledger, chooser, keys, dropout
        self._counts: Counter[str] = Counter()

    def drops_out(self, round_: int, client: str) -> bool:
        drops = bool(self._dropout and self._keys.stream(round_, client, "drop-out").uniform(1)[0] <= self._dropout)
        self._counts["dropped_out"] += drops
        return drops

    def admit_redo(self, round_: int, client: str) -> bool:
        """Whether a client whose worker died may train again. If that is a new participation, it is now charged.

        The client keeps its own place in its round, so a cohort's sum still holds at most one update of each.
        """
        if not self._ledger.budgets.seeded:
            try:
                self._ledger.charge_redo(round_, client)
            except BudgetExceededError:
                self._counts["lost"] += 1
                return False
            self._chooser.count(client)
        self._counts["redone"] += 1
        return True

    def take_counts(self) -> dict[str, int]:
        """Since the last call."""
        return {name: self._counts.pop(name, 0) for name in COUNTS}
