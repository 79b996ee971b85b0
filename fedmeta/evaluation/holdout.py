"""Which of a federation's records train the meta-model, and which are scored."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedmeta.data.federation.labelled import LabelledStore
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.repeats import new_windows
from fedmeta.evaluation.settings import EvaluationSettings
from fedmeta.tasks.task import ScoredClient

_SHARE_FOR_PERSONALIZING = 0.8


class HeldOut(NamedTuple):
    """A part of the data, in terms that still mean the same after rows are added."""

    clients: float = 0.0
    """The clients whose ids hash to less than this."""
    records: int = 0
    """Each client's earliest records."""
    told_apart_by: str = ""
    """The settings behind those ids and records. Under others, the same numbers name another part."""

    def covers(self, other: "HeldOut") -> bool:
        is_comparable = self.told_apart_by == other.told_apart_by or not (other.clients or other.records)
        return is_comparable and self.clients >= other.clients and self.records >= other.records


@dataclass(frozen=True)
class Holdout:
    """Under `holdout = "records"`, a client's earliest records validate, its latest test, and the rest train.

    Both are fixed numbers, never shares. With a share, one more record could both enter the training records and
    push another out of them, which is twice the accounted sensitivity. The earliest validate because they stay
    the earliest when the data grows, so a record that has selected a winner never comes to train.
    Only records with words count among them, so that a blank before them pushes none into training.
    A record that a user's task leaves out counts too, since another encoding may keep it.
    """

    federation: Federation
    settings: EvaluationSettings
    max_records: int | None
    sets_validation_aside: bool = True
    """False to go on with a run that was begun with its validation records, if any, just before the test ones."""

    @property
    def goes_by_order(self) -> bool:
        """Whether a record's place among its client's decides if it trains."""
        return self.settings.holdout == "records" or self.max_records is not None

    def training_size(self, client: str) -> int:
        return self.trained_of(self.federation.size(client))

    def trained_of(self, records: int) -> int:
        """How many records train, of a client that has so many. It goes by position, whatever they hold."""
        size = max(0, records - self._earliest - self._latest)
        return size if self.max_records is None else min(size, self.max_records)

    def training_records(self, client: str) -> Records:
        records = self.federation.records(client)
        return records[self.training_span(records)]

    def training_span(self, records: Records) -> slice:
        """Of all of one client's records."""
        return slice(_after_worded(records, self._earliest), self._earliest + self.trained_of(len(records)))

    def never_trained(self, data: DataSettings) -> HeldOut:
        ids = [data.client_identity, bool(data.merge_alike_clients)]
        ids += [] if data.encoding == "utf-8" else [data.encoding]  # Another one spells the ids differently.
        if self.settings.holdout == "clients":
            return HeldOut(round(data.test_fraction + data.validation_fraction, 12), 0, json.dumps(ids))
        records = [data.identity_of(data.record_column or ""), data.max_clients_per_record, bool(data.sliding_windows)]
        words, counted = self.federation.vocabulary, []
        if words is None:
            counted = ["wordless too"]
        elif isinstance(self.federation.store, LabelledStore):
            counted = ["any text"]
        elif words.has_full_rules or self.federation.awaited_words:
            counted = ["emoji too"]
        return HeldOut(0.0, self._earliest, json.dumps(ids + records + counted))

    def scored_part(self, data: DataSettings) -> HeldOut:
        """It holds all that a score reads, apart from the model."""
        if not self.settings.clients:
            return HeldOut()
        held_out = self.never_trained(data)
        if self.settings.holdout == "clients":
            return held_out._replace(clients=data.test_fraction) if self.settings.group == "test" else held_out
        return held_out if self._validates_on_earliest else HeldOut(clients=1.0)

    @property
    def scored_group(self) -> tuple[str, ...]:
        if self.settings.holdout == "records":
            return self.federation.training
        return self.federation.test if self.settings.group == "test" else self.federation.validation

    def scored_clients(self) -> list[ScoredClient]:
        """A text that a client personalizes on is not scored again. Rows of numbers may well recur, and all count."""
        optimum, words = self.federation.optimum, self.federation.vocabulary
        return [
            ScoredClient(
                earlier.windows,
                later.windows if words is None else new_windows(later, earlier, words.unknown_id),
                optimum(client) if optimum else None,
                client,
            )
            for client, (earlier, later) in self.scored_records().items()
        ]

    def scored_records(self) -> dict[str, tuple[Records, Records]]:
        """By client, those that it personalizes on and those that are held out, copies included."""
        return {client: self._split(client) for client in self.scored_group[: self.settings.clients]}

    def _split(self, client: str) -> tuple[Records, Records]:
        records, held_back = self.federation.records(client), self.settings.records
        if self.settings.holdout == "clients":
            cut = int(len(records) * _SHARE_FOR_PERSONALIZING)
        elif self._validates_on_earliest:
            # Test records come first for a client that is too small to have both.
            cut = _after_worded(records, held_back // 2)
            records = records[: min(_after_worded(records, held_back), max(0, len(records) - held_back))]
        else:
            cut = max(0, len(records) - self._latest)
            records = records[: max(0, len(records) - self._latest + held_back)]
        return records[:cut], records[cut:]

    @property
    def _validates_on_earliest(self) -> bool:
        return self.sets_validation_aside and self.settings.group == "validation"

    @property
    def _earliest(self) -> int:
        return self.settings.records if self.settings.holdout == "records" and self.sets_validation_aside else 0

    @property
    def _latest(self) -> int:
        if self.settings.holdout == "clients":
            return 0
        validates_on_latest = not self.sets_validation_aside and self.settings.group == "validation"
        return self.settings.records * (2 if validates_on_latest else 1)


def _after_worded(records: Records, count: int) -> int:
    """The position after the first so many records that are not blank, or else the end."""
    if not count:
        return 0
    worded = np.flatnonzero(np.diff(records.offsets) if records.filled is None else records.filled)
    return int(worded[count - 1]) + 1 if len(worded) >= count else len(records)
