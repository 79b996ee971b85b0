"""A loaded federation: who is in which group, and each client's records."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from fedmeta.data.records import Records

if TYPE_CHECKING:
    from fedmeta.data.text.vocabulary import Vocabulary


class RecordStore(Protocol):
    def records(self, client: str) -> Records: ...

    def size(self, client: str) -> int: ...


@dataclass(frozen=True, eq=False)
class Federation:
    """The four groups are disjoint. Each is in the order of its ids' hashes, so a prefix is a fair sample."""

    name: str
    generated: bool
    record_unit: str
    """What one record is, in plain words."""
    vocabulary: "Vocabulary | None"
    """None where the records are not text."""
    public: tuple[str, ...] = field(repr=False)
    training: tuple[str, ...] = field(repr=False)
    validation: tuple[str, ...] = field(repr=False)
    test: tuple[str, ...] = field(repr=False)
    public_text: Records | None = field(repr=False)
    """The records of the public clients or of the public corpus."""
    fingerprint: str
    """Changes with the groups, the tokens or the windows. Derived from private text: never publish it."""
    store: RecordStore = field(repr=False)
    warnings: tuple[str, ...] = ()
    optimum: Callable[[str], NDArray[np.float64]] | None = field(default=None, repr=False)
    """Each client's best weights, where they are known. Only scoring may read them."""
    left_off: int = 0
    """How many clients are too small for the roster."""
    clients_per_record: int = 1
    """A public bound on the clients that hold a part of one record. Loading enforces it."""
    blanked_records: int = 0
    """How many records were emptied for that. If any, one client's data has changed another's. Never publish it."""
    infers_date_order: bool = False
    """Whether some rows' dates settled if the day or the month comes first in all the others."""
    is_refused_if_protected: bool = False
    """If so, its public text may hold what a protected run would have kept out."""
    awaited_words: int = 0
    """The most that a private vocabulary has yet to add. Until then, `vocabulary` holds public words alone."""

    def records(self, client: str) -> Records:
        """All of a client's records, in order. The arrays are shared: do not write to them."""
        return self.store.records(client)

    def size(self, client: str) -> int:
        """The number of a client's records, wordless ones included, without making their text."""
        return self.store.size(client)
