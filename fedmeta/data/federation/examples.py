"""The rows of a user's file as examples that a task has encoded. Its code can change, so they are never cached."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from fedmeta.data.readers.table import Table, count_rows
from fedmeta.data.records import Records, offsets_of
from fedmeta.errors import InputError
from fedmeta.plugin_names import blaming


class RowEncoder(Protocol):
    def encode(self, row: Mapping[str, str]) -> ArrayLike | None: ...


class ExampleStore:
    """Every client's examples, in memory. Each has the shape and type of `like`."""

    vocabulary = None

    def __init__(self, table: Table, new_encoder: Callable[[], RowEncoder], like: NDArray[Any]) -> None:
        self.name, self.record_unit, self.findings = table.name, table.record_unit, table.findings
        self._like, self._by_client = like, dict[str, Records]()
        encoder, content = new_encoder(), hashlib.sha256()
        for part in table.parts():
            for (client,), rows in part.partition_by("client", as_dict=True).items():
                self._by_client[client] = self._encoded(rows, encoder)
                content.update(self._by_client[client].windows.tobytes())
            # A count or a table of ids that grows with the rows would let one record change all the others.
            if not np.array_equal(
                self._encoded(rows.reverse(), new_encoder()).windows[::-1], self.records(client).windows
            ):
                raise InputError("the task's encoding of a row depends on the rows before it, so no record is private")
        if not any(len(each.windows) for each in self._by_client.values()):
            raise InputError(f"the task leaves out every row of {self.name}")
        self.fingerprint = content.hexdigest()

    def roster(self, min_records: int) -> list[str]:
        return [client for client, records in self._by_client.items() if len(records) >= min_records]

    def size(self, client: str) -> int:
        return len(self._by_client[client])

    def records(self, client: str) -> Records:
        return self._by_client[client]

    def records_of(self, clients: Sequence[str]) -> Records:
        return Records.concatenate(list(map(self.records, clients)))

    def _encoded(self, rows: pl.DataFrame, encoder: RowEncoder) -> Records:
        # A row that was blanked has no text.
        examples = [self._example(json.loads(text), encoder) if text else None for text in rows["text"]]
        kept = np.array([each for each in examples if each is not None], self._like.dtype)
        ends = offsets_of([each is not None for each in examples])
        return Records(kept.reshape(-1, *self._like.shape), ends[offsets_of(count_rows(rows))])

    def _example(self, row: dict[str, str], encoder: RowEncoder) -> NDArray[Any] | None:
        with blaming(f"task's encoding of the row {str(row)[:200]} of {self.name}", InputError):
            if (numbers := encoder.encode(row)) is None:
                return None
            example = np.asarray(numbers).astype(self._like.dtype, casting="same_kind")
            if example.shape != self._like.shape or not np.isfinite(example).all():
                raise ValueError(f"it must be finite numbers of shape {self._like.shape}, as a made-up example is")
        return example
