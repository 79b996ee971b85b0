"""Finds the columns in a table of plain cells, whose first row may be a header, a title or someone's private text."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from fedmeta.data.readers.layout import Layout, fold, key_of
from fedmeta.errors import InputError

ROWS_SEARCHED = 30

_HEADING = re.compile(
    "(author|body|category|channel|chat|client|comment|content|conversation|created|customer|date|description|device"
    "|from|hospital|id|index|label|message|msg|name|note|number|patient|person|post|record|review|role|sender|sent"
    "|sentence|site|speaker|stamp|subject|tag|text|thread|time|title|to|tweet|type|user|utterance|visit|written|at|_)+"
)


def count_named(cells: Sequence[str], layout: Layout) -> int:
    """How many of the columns in use this row names."""
    present = set(map(fold, cells))
    return sum(fold(name) in present for name in layout.columns.values())


def is_header(cells: Sequence[str], layout: Layout) -> bool:
    return count_named(cells, layout) == len(layout.columns)


def find_places(cells: Sequence[str], layout: Layout, where: str) -> dict[str, int]:
    """Each role's place in a row. `cells` are the header or, in a table without one, the first row."""
    if layout.header:
        _require_names(names := list(cells), layout, where)
    else:
        _require_positions(names := [str(position) for position in range(1, len(cells) + 1)], layout, where)
        if len(cells) > 1 and all(_HEADING.fullmatch(fold(cell)) for cell in cells):
            raise InputError(f"{where} is a header row, and data.header is false; remove that, and name the columns")
    return {role: names.index(name) for role, name in layout.find(names, where).items()}


def _require_names(cells: Sequence[str], layout: Layout, where: str) -> None:
    present = list(map(fold, cells))
    for role, name in layout.columns.items():
        if fold(name) not in present:
            # The row may be private, so only common headings and the user's own words are repeated.
            asked = [fold(each) for each in layout.columns.values()]
            shown = [
                repr(cell) for cell, folded in zip(cells, present, strict=True) if _is_a_heading(cell, folded, asked)
            ]
            among = f", among them {', '.join(dict.fromkeys(shown))}" if shown else ""
            raise InputError(
                f"{where}: there is no column {name!r} ({key_of(role)}) in this row of {len(cells)}{among}. If the "
                "table has no header row, set data.header = false and give each column by its position, from 1"
            )


def _is_a_heading(cell: str, folded: str, asked: Sequence[str]) -> bool:
    """An id has digits, and a sentence has more than two words."""
    is_a_name = not re.search(r"\d", cell) and len(cell.split()) <= 2
    return is_a_name and bool(_HEADING.fullmatch(folded) or get_close_matches(folded, asked, cutoff=0.8))


def _require_positions(positions: Sequence[str], layout: Layout, where: str) -> None:
    for role, name in layout.columns.items():
        if name not in positions:
            raise InputError(
                f"{where}: {key_of(role)} is {name!r}; with data.header = false it must be a position from 1 to "
                f"{len(positions)}, the number of fields in this row. If the row is a title, remove it"
            )
