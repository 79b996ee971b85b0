"""Groups a table of rows into clients and records, whatever format it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import polars as pl

from fedmeta.data.corpus import Texts, digest
from fedmeta.data.records import Records
from fedmeta.data.vocabulary import Vocabulary
from fedmeta.data.windows import tokenize


@dataclass(frozen=True, eq=False)
class TableStore:
    """All clients' records in one array."""

    everything: Records
    spans: dict[str, slice]

    def records(self, client: str) -> Records:
        return self.everything[self.spans[client]]

    def size(self, client: str) -> int:
        return int(self.spans[client].stop - self.spans[client].start)


class TableCorpus:
    """The corpus in a table with the columns `client` and `text`, and optionally `record` and `time`."""

    def __init__(self, table: pl.DataFrame, *, name: str, record_unit: str, warnings: tuple[str, ...] = ()) -> None:
        self.name = name
        self.record_unit = record_unit
        self.warnings = warnings
        if "time" in table.columns:
            table = table.sort("time", maintain_order=True)
        if "record" not in table.columns:
            table = table.with_row_index("record")
        records = (
            table.with_row_index("position")
            .with_columns(pl.col("position").min().over("client", "record"))
            .sort("client", "position", maintain_order=True)
        )
        sizes = records.group_by("client", "position", maintain_order=True).len("rows")
        clients = sizes.group_by("client", maintain_order=True).len("records")
        self._texts = Texts(records["text"].to_list(), sizes["rows"].to_list())
        self._row_offsets = [0, *accumulate(self._texts.rows_per_record)]
        self._spans = {
            client: slice(stop - count, stop)
            for (client, count), stop in zip(clients.iter_rows(), accumulate(clients["records"]), strict=True)
        }

    def roster(self, min_records: int) -> list[str]:
        return [client for client, span in self._spans.items() if span.stop - span.start >= min_records]

    def texts(self, clients: Sequence[str]) -> Texts:
        texts = Texts([], [])
        for client in clients:
            span = self._spans[client]
            texts.rows.extend(self._texts.rows[self._row_offsets[span.start] : self._row_offsets[span.stop]])
            texts.rows_per_record.extend(self._texts.rows_per_record[span])
        return texts

    def store(self, vocabulary: Vocabulary, window: int) -> TableStore:
        return TableStore(tokenize(self._texts, vocabulary, window), self._spans)

    def fingerprint(self) -> str:
        return digest(self._texts, [(client, span.stop) for client, span in self._spans.items()])
