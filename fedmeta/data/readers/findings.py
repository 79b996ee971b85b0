"""What reading a source shows, apart from its records."""

from dataclasses import dataclass, field
from typing import Protocol

import polars as pl


@dataclass
class Findings:
    """They count and quote private data, so they are for its owner alone."""

    warnings: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    """Why a guarantee on these records would say more than is true."""
    changes: list[str] = field(default_factory=list)
    """How the records differ from the rows as they stand in the files. They enter the fingerprint."""
    copies: list[int] = field(default_factory=list)
    """The places of the files that are left out."""
    listed_public: list[str] = field(default_factory=list)
    blanked_records: int = 0
    infers_date_order: bool = False


class Check(Protocol):
    def see(self, part: pl.DataFrame) -> None:
        """A part holds all the rows of some clients, with every column that was read."""

    def report(self, findings: Findings) -> None: ...
