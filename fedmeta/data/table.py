"""Groups rows into clients and records, whatever format they were read from."""

from collections.abc import Collection, Iterator
from typing import NoReturn, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedmeta.data.layout import Layout
from fedmeta.data.sliding import are_windows, sentences_of
from fedmeta.data.spool import Spool
from fedmeta.errors import InputError


class Rows(Protocol):
    name: str
    record_unit: str
    layout: Layout

    def fingerprint(self) -> str:
        """A hash that changes when any row does."""

    def tables(self) -> Iterator[pl.DataFrame]:
        """With the columns `client` and `text`, and optionally `record`, `time` and `next`."""

    def warnings(self) -> list[str]: ...


class Table:
    """All rows, in parts with the columns `client`, `record` (a number) and `text`.

    A client's rows are together in one part, and so are a record's. Only one part at a time is in memory.
    """

    def __init__(self, rows: Rows, spool: Spool, *, is_public: bool = False) -> None:
        """A public corpus has no record to protect: each row is one, and overlaps are no fault."""
        self.name, self.record_unit = rows.name, rows.record_unit
        self._spool = spool
        self._handles = []
        joins, warning, sizes = rows.layout.sliding_windows, None, []
        for part in spool.by_client(rows.tables()):
            if is_public:
                part = part.drop("record", strict=False)
            if warning is None and rows.layout.record is not None:
                warning = _alike_ids(part.select("client", id="record"), "record")
            part = _arranged(part)
            if joins is None and (client := _client_with_windows(part)) is not None:
                if not is_public:
                    _refuse_windows(client, rows)
                joins = True
            self._handles.append(spool.put(part))
            sizes.append(_sizes(part))
        self.warnings = [*rows.warnings(), *filter(None, [warning])]
        if joins:
            self._handles = [spool.put(_as_sentences(part)) for part in self.parts()]
            sizes = [_sizes(part) for part in self.parts()]
            self.record_unit = "one sentence of the text that the sliding windows were cut from"
        self._sizes = pl.concat(sizes)
        self.warnings += filter(None, [_alike_ids(self._sizes.select(id="client"), "client")])

    def roster(self, min_records: int) -> list[str]:
        return self._sizes.filter(pl.col("records") >= min_records)["client"].to_list()

    def parts(self) -> Iterator[pl.DataFrame]:
        return map(self._spool.get, self._handles)

    def texts(self, clients: Collection[str]) -> Iterator[pl.Series]:
        chosen = pl.DataFrame({"client": list(clients)}, schema={"client": pl.String})
        return (part.join(chosen, on="client", how="semi")["text"] for part in self.parts())


def count_rows(part: pl.DataFrame) -> NDArray[np.integer]:
    """Of each record in turn."""
    return part["record"].rle().struct.field("len").to_numpy()


def _arranged(part: pl.DataFrame) -> pl.DataFrame:
    """A record stands at its earliest row, so its place among the others depends on no third record."""
    if "time" in part.columns:
        part = part.sort("time", maintain_order=True).drop("time")
    position = pl.col("position")
    record = position.min().over("client", "record") if "record" in part.columns else position
    part = part.with_row_index("position").with_columns(record=record, first=position.min().over("client"))
    return part.sort("first", "record", maintain_order=True).drop("first", "position")


def _sizes(part: pl.DataFrame) -> pl.DataFrame:
    return part.group_by("client").agg(records=pl.col("record").n_unique())


def _by_client(part: pl.DataFrame) -> Iterator[tuple[str, slice]]:
    start = 0
    for rows, client in part["client"].rle().struct.unnest().iter_rows():
        yield client, slice(start, start + rows)
        start += rows


def _client_with_windows(part: pl.DataFrame) -> str | None:
    texts, records = part["text"].to_list(), part["record"].to_list()
    return next((client for client, rows in _by_client(part) if are_windows(texts[rows], records[rows])), None)


def _refuse_windows(client: str, rows: Rows) -> NoReturn:
    """They are never joined unasked: one client's text must not decide what every record is."""
    whose = f"the rows of the client {client!r}" if rows.layout.client else "its rows"
    raise InputError(
        f"{rows.name}: {whose} are sliding windows over one text, so each word is in many records and the guarantee "
        "for one record would be empty. Set data.sliding_windows = true to join them and protect each sentence, or "
        "data.record_column to a column that overlapping rows share. If they are no windows, set "
        "data.sliding_windows = false"
    )


def _as_sentences(part: pl.DataFrame) -> pl.DataFrame:
    texts, following = part["text"].to_list(), part["next"].to_list() if "next" in part.columns else []
    rows = [
        (client, sentence)
        for client, span in _by_client(part)
        for sentence in sentences_of(texts[span], following[span]) or [""]
    ]
    return pl.DataFrame(rows, schema={"client": pl.String, "text": pl.String}, orient="row").with_row_index("record")


def _alike_ids(ids: pl.DataFrame, noun: str) -> str | None:
    """A warning if two values of `id`, alike in any other column, look like one id typed in two ways."""
    plain = pl.col("id").str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".0").str.strip_chars_end(".")
    ids = ids.unique().with_columns(plain=plain)
    keys = [column for column in ids.columns if column != "id"]
    alike = ids.filter(pl.len().over(keys) > 1).sort(*keys, "id")["id"]
    if alike.is_empty():
        return None
    return (
        f"The {noun} ids {alike[0]!r} and {alike[1]!r} differ only in spelling, and count as two {noun}s. If they are "
        "one, spell them alike, or each part is protected on its own."
    )
