"""Which of a federation's records train the meta-model, and which are scored."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedmeta.data.federation import Federation
from fedmeta.data.records import Records
from fedmeta.evaluation.settings import EvaluationSettings

_SHARE_FOR_PERSONALISING = 0.8


class ScoredClient(NamedTuple):
    """A client personalises on its earlier windows and is scored on its later ones."""

    earlier: NDArray[Any]
    later: NDArray[Any]
    optimum: NDArray[Any] | None = None
    """Its best weights, where they are known."""
    id: str = ""


@dataclass(frozen=True)
class Holdout:
    federation: Federation
    settings: EvaluationSettings
    max_records: int | None

    def training_size(self, client: str) -> int:
        return self.trained_of(self.federation.size(client))

    def trained_of(self, records: int) -> int:
        """How many records train, of a client that has so many."""
        size = self._size_before_held_back(records)
        return size if self.max_records is None else min(size, self.max_records)

    def training_records(self, client: str) -> Records:
        return self.federation.records(client)[: self.training_size(client)]

    @property
    def scored_group(self) -> tuple[str, ...]:
        if self.settings.holdout == "records":
            return self.federation.training
        return self.federation.test if self.settings.group == "test" else self.federation.validation

    def scored_clients(self) -> list[ScoredClient]:
        return [self._split(client) for client in self.scored_group[: self.settings.clients]]

    def _split(self, client: str) -> ScoredClient:
        records = self.federation.records(client)
        if self.settings.holdout == "records":
            cut = self._size_before_held_back(len(records))
            later = records[cut : max(0, len(records) - self._unseen_while_tuning())]
        else:
            cut = int(len(records) * _SHARE_FOR_PERSONALISING)
            later = records[cut:]
        optimum = self.federation.optimum
        return ScoredClient(records[:cut].windows, later.windows, optimum(client) if optimum else None, client)

    def _size_before_held_back(self, records: int) -> int:
        """A fixed number is held back, never a share. With a share, one more record could both enter the
        training records and push another out of them, which is twice the accounted sensitivity.
        """
        held_back = self.settings.records + self._unseen_while_tuning() if self.settings.holdout == "records" else 0
        return max(0, records - held_back)

    def _unseen_while_tuning(self) -> int:
        return self.settings.records if self.settings.group == "validation" else 0
