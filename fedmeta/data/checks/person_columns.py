"""Columns that look as if they name a person, in a layout that has no record column."""

import polars as pl

from fedmeta.data.readers.findings import Findings
from fedmeta.data.readers.ids import plain_ids
from fedmeta.data.readers.layout import PERSON, Layout


class PersonColumns:
    def __init__(self, layout: Layout) -> None:
        self._is_site = layout.client is None
        self._repeats: dict[str, tuple[int, str]] = {}
        """By column: the most rows of a client that share a value, and that value."""

    def see(self, part: pl.DataFrame) -> None:
        for role in (role for role in part.columns if role.startswith(PERSON)):
            named = part.select("client", value=pl.col(role).str.strip_chars()).filter(pl.col("value") != "")
            counts = named.group_by("client", plain_ids(named["value"]).alias("plain")).agg(pl.len(), pl.min("value"))
            most = counts.select("len", "value").top_k(1, by=["len", "value"]).rows()
            column = role.removeprefix(PERSON)
            self._repeats[column] = max([self._repeats.get(column, (0, "")), *most])

    def report(self, findings: Findings) -> None:
        for column, (rows, value) in sorted(self._repeats.items()):
            name_it = f'data.record_column = "{column}"'
            if rows > 1 and self._is_site:
                findings.objections.append(
                    f"The policy says data.one_row_per_person = true, but {rows:,} rows share the value {value[:60]!r} "
                    f"in the column {column!r}. Write {name_it} in its place, so that a person's rows are protected "
                    "together. If that column names no person, rename it in the file."
                )
            elif rows > 1:
                findings.objections.append(
                    f"{rows:,} rows of one client share the value {value[:60]!r} in the column {column!r}, and each "
                    f"would be protected on its own. To protect the rows that share it together, set {name_it}. If "
                    "one row is what you mean to protect, set data.each_row_is_a_record = true."
                )
            elif rows and not self._is_site:
                findings.warnings.append(
                    f"The data has a column {column!r}, but data.record_column is not set, so each row is protected "
                    f"on its own. To protect the rows that share it together, set {name_it}."
                )
