"""The rows of a user's file as examples that a task has encoded. Its code can change, so they are never cached."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from fedmeta.data.checks.memory import without_memory
from fedmeta.data.federation.in_memory import MemoryStore
from fedmeta.data.readers.table import Table, count_rows
from fedmeta.data.records import Records, offsets_of
from fedmeta.errors import InputError
from fedmeta.plugin_names import blaming


class RowEncoder(Protocol):
    def encode(self, row: Mapping[str, str]) -> ArrayLike | None: ...


class ExampleStore(MemoryStore):
    """Every client's examples, in memory. Each has the shape and type of `like`."""

    vocabulary = None

    def __init__(self, table: Table, new_encoder: Callable[[], RowEncoder], like: NDArray[Any]) -> None:
        super().__init__(table)
        self._like, content = like, hashlib.sha256()
        clients = [rows for part in table.parts() for rows in part.partition_by("client")]
        with without_memory(encoder := new_encoder(), "encoding of a row"):
            for rows in clients:
                self._by_client[rows["client"][0]] = records = self._encoded(rows, encoder)
                content.update(records.windows.tobytes() + records.offsets.tobytes())
        # For state that is kept out of sight, as in an array or another package's object.
        with without_memory(encoder := new_encoder(), "encoding of a row"):
            for rows in reversed(clients):
                first, again = self.records(rows["client"][0]), self._encoded(rows.reverse(), encoder)
                is_same = np.array_equal(np.diff(first.offsets), np.diff(again.offsets)[::-1])
                if not (is_same and np.array_equal(first.windows, again.windows[::-1])):
                    raise InputError("the task's encoding of a row depends on the rows before it, so none is private")
        if not any(len(each.windows) for each in self._by_client.values()):
            raise InputError(f"the task leaves out every row of {self.name}")
        self.fingerprint = content.hexdigest()

    def _encoded(self, rows: pl.DataFrame, encoder: RowEncoder) -> Records:
        # A row that was blanked has no text.
        examples = [self._example(json.loads(text), encoder) if text else None for text in rows["text"]]
        kept = np.array([each for each in examples if each is not None], self._like.dtype)
        ends = offsets_of([each is not None for each in examples])
        bounds = offsets_of(count_rows(rows))
        return Records(kept.reshape(-1, *self._like.shape), ends[bounds], (rows["text"] != "").to_numpy()[bounds[:-1]])

    def _example(self, row: dict[str, str], encoder: RowEncoder) -> NDArray[Any] | None:
        with blaming(f"task's encoding of the row {str(row)[:200]} of {self.name}", InputError):
            if (numbers := encoder.encode(row)) is None:
                return None
            given, like = np.asarray(numbers), self._like
            with np.errstate(all="ignore"):
                example = given.astype(like.dtype)
            fits = np.isfinite(given) & (np.isfinite(example) if like.dtype.kind == "f" else example == given)
            if example.shape != like.shape or not fits.all():
                raise ValueError(
                    f"it must be finite numbers of shape {like.shape} that fit {like.dtype}, as a made-up example is"
                )
        return example
