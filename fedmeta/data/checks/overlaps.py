"""Rows that stand in two places too often for chance: in two shards, or in the source and in `data.public`."""

from functools import cached_property

import polars as pl

from fedmeta.data.readers.findings import Findings
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.rows import SourceRows

_SHORTEST_LONG_ROW = 32
"""In bytes. People often type a shorter one again."""
_FEWEST_LONG_ROWS, _FEWEST_ROWS = 5, 10

_COUNTS = {
    "rows": pl.len(),
    "shared": pl.sum("is_shared"),
    "long": pl.sum("is_long"),
    "long_shared": (pl.col("is_long") & pl.col("is_shared")).sum(),
}
_SOME_LONG_ROWS = pl.col("long_shared") >= _FEWEST_LONG_ROWS
_MOST_LONG_ROWS = _SOME_LONG_ROWS & (pl.col("long_shared") > 0.5 * pl.col("long"))
_NEARLY_ALL_ROWS = (pl.col("shared") >= _FEWEST_ROWS) & (pl.col("shared") >= 0.9 * pl.col("rows"))


class OverlappingShards:
    """For a layout without a record column. With one, a row and its repeat are in the same record."""

    def __init__(self, names: tuple[str, ...], layout: Layout) -> None:
        self._names, self._has_times = names, layout.time is not None
        self._counts: list[pl.DataFrame] = []

    def see(self, part: pl.DataFrame) -> None:
        rows = _distinct(part, "file", alike_in=("client", "time") if self._has_times else ("client",))
        first, last = pl.min("file").over("hash"), pl.max("file").over("hash")
        other = pl.when(pl.col("file") != first).then(first).when(pl.col("file") != last).then(last)
        rows = rows.with_columns(other=other, is_shared=first != last)
        self._counts.append(rows.group_by("file", "other").agg(**_COUNTS))

    def report(self, findings: Findings) -> None:
        pairs = pl.concat(self._counts).group_by("file", "other").agg(pl.sum(*_COUNTS)).sort("shared", "other")
        files = pairs.group_by("file").agg(pl.sum(*_COUNTS), pl.last("other"))
        overlapping = files.filter((_SOME_LONG_ROWS if self._has_times else _MOST_LONG_ROWS) | _NEARLY_ALL_ROWS)
        for file, other, shared in overlapping.sort("file").select("file", "other", "shared").head(1).iter_rows():
            findings.objections.append(
                f"{shared:,} rows of {self._names[file]} are also in other files, such as {self._names[other]}, and "
                "would each count as two records. Keep each row in one file only, or set data.record_column to a "
                "column that a row shares with its repeat."
            )


class PublicOverlap:
    """Only long rows tell: a large corpus holds most short messages by chance."""

    def __init__(self, public: SourceRows) -> None:
        self._public = public
        self._clients: list[pl.DataFrame] = []
        self._shared: list[pl.Series] = []

    @cached_property
    def _public_rows(self) -> pl.DataFrame:
        return pl.concat(_distinct(table, "file") for table in self._public.tables()).unique()

    def see(self, part: pl.DataFrame) -> None:
        rows = _marked(_distinct(part, "client"), self._public_rows["hash"])
        self._shared.append(rows.filter("is_shared")["hash"].unique())
        self._clients.append(rows.group_by("client").agg(**_COUNTS))

    def report(self, findings: Findings) -> None:
        files = _marked(self._public_rows, pl.concat(self._shared)).group_by("file").agg(**_COUNTS)
        clients = pl.concat(self._clients)
        if len(taken := files.filter(_MOST_LONG_ROWS).sort("file")):
            where = f" in {names[taken['file'][0]]}" if (names := self._public.file_names) else ""
            problem = f"{taken['shared'][0]:,} rows of data.public{where} are also in data.source"
        elif len(exposed := clients.filter(_MOST_LONG_ROWS).sort("client")):
            problem = f"{exposed['shared'][0]:,} rows of the client {exposed['client'][0]!r} are also in data.public"
        elif len(whole := clients.select(pl.sum(*_COUNTS)).filter(_MOST_LONG_ROWS)):
            problem = f"{whole['shared'][0]:,} rows of data.source are also in data.public"
        else:
            return
        findings.objections.append(
            f"{problem}, so private text would be public. Take them out of one of the two, or name the clients who "
            "agreed to be public in data.public_clients."
        )


def _distinct(table: pl.DataFrame, within: str, alike_in: tuple[str, ...] = ()) -> pl.DataFrame:
    """Rows as hashes of their letters and digits, since a copy may have been saved in another way."""
    rows = table.with_columns(
        letters=pl.col("text").str.to_lowercase().str.replace_all(r"\W+", ""),
        is_long=pl.col("text").str.len_bytes() >= _SHORTEST_LONG_ROW,
    ).filter(pl.col("letters") != "")
    return rows.group_by(within, hash=pl.struct(*alike_in, "letters").hash()).agg(pl.any("is_long"))


def _marked(rows: pl.DataFrame, hashes: pl.Series) -> pl.DataFrame:
    return rows.with_columns(is_shared=pl.col("hash").is_in(hashes.implode()))
