"""Decides which of a cohort's updates arrive: some clients drop out, and some are lost with their worker."""

from collections import Counter

from fedmeta.privacy.ledger import BudgetExceededError
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.stages import TRAINING, message_type
from fedmeta.server.app import Coordinator

COUNTS = ("dropped_out", "redone", "lost")


class Attendance:
    def __init__(self, coordinator: Coordinator, keys: KeySource, dropout: float) -> None:
        self._ledger, self._sampler, self._keys, self._dropout = coordinator.ledger, coordinator.sampler, keys, dropout
        self._stages = list(map(message_type, coordinator.aggregator.stages))
        self._counts: Counter[str] = Counter()
        self._gone: set[str] = set()
        self._luck: dict[str, float] = {}

    def is_gone(self, round_: int, client: str, stage: str) -> bool:
        """A client that drops out is as likely to do so at any stage, and answers no later one."""
        if self._dropout and client not in self._gone:
            share = (self._stages.index(stage) + 1) / len(self._stages)
            if client not in self._luck:  # Once a round, since secret keys would give a new number at each stage.
                self._luck[client] = self._keys.stream(round_, client, "drop-out").uniform(1)[0]
            if self._luck[client] <= self._dropout * share:
                self._gone.add(client)
                self._counts["dropped_out"] += 1
        return client in self._gone

    def admit_redo(self, round_: int, client: str, stage: str) -> bool:
        """Whether a client whose worker died may be asked again. If that is a new participation, it is now charged.

        The client keeps its own place in its round, so a cohort's sum still holds at most one update of each.
        """
        if stage == message_type(TRAINING) and not self._ledger.budgets.seeded:
            try:
                self._ledger.charge_redo(round_, client)
            except BudgetExceededError:
                self._counts["lost"] += 1
                return False
            self._sampler.count(client)
        self._counts["redone"] += 1
        return True

    def close_round(self) -> dict[str, int]:
        self._gone.clear()
        self._luck.clear()
        return {name: self._counts.pop(name, 0) for name in COUNTS}
