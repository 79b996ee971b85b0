"""Recognises a user's data by its rows, whatever its name, format, order or size."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

MARKS = 4096
"""The smallest hashes are a fair sample of the rows, and the same one in any file that has them."""
MARK = np.dtype("<u8")
# Unrelated data sets share "ok", and even a client "1" who says it.
_TELLING_WITH_CLIENT = 12
_TELLING_ALONE = 40

Marks = NDArray[np.uint64]


class Sketch(NamedTuple):
    """Hashes of private text: never publish them."""

    telling: Marks
    """Of rows that other data would hardly hold: a long text, or a shorter one with its client."""
    texts: Marks

    def overlaps(self, other: "Sketch") -> bool:
        """Whether they share one telling row, or half of the smaller one's texts."""
        if len(np.intersect1d(self.telling, other.telling)):
            return True
        # A full sample says nothing of the hashes beyond its last.
        limit = min((each[-1] for each in (self.texts, other.texts) if len(each) == MARKS), default=None)
        own, others = (each if limit is None else each[each <= limit] for each in (self.texts, other.texts))
        return 2 * len(np.intersect1d(own, others)) >= max(1, min(len(own), len(others)))


def sketch_of(tables: Iterable[pl.DataFrame]) -> Sketch:
    """The tables have the columns `client` and `text`."""
    telling = texts = np.empty(0, MARK)
    for table in tables:
        rows = _plain(table)
        hashes, is_long = _hashes(rows["text"]), rows["text"].str.len_bytes() >= _TELLING_ALONE
        telling = _smallest(telling, _owned(rows), hashes[is_long.to_numpy()])
        texts = _smallest(texts, hashes)
    return Sketch(telling, texts)


def earliest_rows(tables: Iterable[pl.DataFrame], count: int) -> Marks:
    """Of each client's earliest so many rows with words, in ascending order."""
    kept: list[pl.DataFrame] = []
    for table in tables:
        rows = pl.concat([*kept, _plain(table)])
        rows = rows.sort("time", maintain_order=True) if "time" in rows.columns else rows
        kept = [rows.filter(pl.int_range(pl.len()).over("client") < count)]
    return np.unique(_owned(kept[0]))


def holds_any(tables: Iterable[pl.DataFrame], rows: Marks) -> bool:
    """`rows` are marks from `earliest_rows`."""
    return len(rows) > 0 and any(np.isin(rows, _owned(_plain(table))).any() for table in tables)


def _plain(table: pl.DataFrame) -> pl.DataFrame:
    # Case, spacing and punctuation are what saving again changes.
    plain = pl.col("client", "text").str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\W_]+", "")
    return table.select(plain, pl.col("^time$")).filter(pl.col("text") != "")


def _owned(rows: pl.DataFrame) -> Marks:
    telling = rows.filter(pl.col("text").str.len_bytes() >= _TELLING_WITH_CLIENT)
    return _hashes(telling["client"] + " " + telling["text"])


def _hashes(texts: pl.Series) -> Marks:
    # polars' own hash may change with its version.
    digests = [hashlib.blake2b(each, digest_size=MARK.itemsize).digest() for each in texts.cast(pl.Binary).to_list()]
    return np.frombuffer(b"".join(digests), MARK)


def _smallest(kept: Marks, *more: Marks) -> Marks:
    marks = np.concatenate([kept, *more])
    return np.unique(marks[marks <= kept[-1]] if len(kept) == MARKS else marks)[:MARKS]
