"""Reads a column of labels against a public list of them."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

NO_LABEL = -1
MOST_LABELS, MOST_LABELS_AT_ONCE = 1000, 62
SEPARATORS = re.compile(r"[;,|\n]")
_NUMBER = re.compile(r"([+-]?\d+)(?:[.,](\d*?)0*)?")
# As Python and JSON write a list.
_AROUND_A_LABEL = " \t\r[]'\""


def plain_label(label: str) -> str:
    """Case and spacing do not count, and `1.0` and `1,0` are `1`."""
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    number = _NUMBER.fullmatch(plain)
    return ".".join(filter(None, number.groups())) if number else plain


def label_codes(cells: pl.Series, labels: Sequence[str], *, multiple: bool) -> pl.Series:
    """A label's place in the list or, with `multiple`, a bit for each. Null for a cell with an unknown label."""
    places, cells = {plain_label(label): place for place, label in enumerate(labels)}, cells.fill_null("")

    def code(cell: str) -> int | None:
        if not multiple:
            return places.get(plain_label(cell)) if cell.strip() else NO_LABEL
        named = {plain_label(each.strip(_AROUND_A_LABEL)) for each in SEPARATORS.split(cell)} - {""}
        return sum(1 << places[each] for each in named) if named <= places.keys() else None

    distinct = cells.unique()
    return cells.replace_strict(distinct, pl.Series(map(code, distinct), dtype=pl.Int64))
