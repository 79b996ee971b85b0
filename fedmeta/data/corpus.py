"""What every source of text provides, before a vocabulary is chosen."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fedmeta.data.federation import RecordStore
from fedmeta.data.vocabulary import Vocabulary


class Texts(NamedTuple):
    """Rows of text, with each record's rows together."""

    rows: list[str]
    rows_per_record: list[int]


class Corpus(Protocol):
    name: str
    record_unit: str
    warnings: tuple[str, ...]

    def roster(self, min_records: int) -> list[str]:
        """The clients with at least so many records."""

    def texts(self, clients: Sequence[str]) -> Texts:
        """The text of these clients, in the order given."""

    def store(self, vocabulary: Vocabulary, window: int) -> RecordStore:
        """Every client's records as token windows."""

    def fingerprint(self) -> str:
        """A hash that changes when any client's text does."""


def digest(*values: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
