"""Excel workbooks: the one sheet that holds the table, with its cells as a CSV file would have them."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, time
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.header import ROWS_SEARCHED, count_named, find_places, is_header
from fedmeta.data.readers.json_values import as_text
from fedmeta.data.readers.layout import PERSON, Layout
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

LARGEST_WORKBOOK = 512 << 20
"""In bytes, once unzipped. Its texts are held in memory."""

_MOST_ROWS = 1 << 20
_LARGEST_EXACT_NUMBER = 10**15
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")

Cells = Sequence[Any]


def read_workbook(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    with ExitStack() as stack:
        sheets = _filled_sheets(file.path, layout.sheet, stack)
        if not sheets:
            return
        tops = [_top_of(sheet, layout) for sheet in sheets]
        if holding := [top for top in tops if not layout.header or is_header(top.texts, layout)]:
            _refuse_several([top.sheet for top in holding])
        top = max(holding or tops, key=lambda top: count_named(top.texts, layout))
        places = find_places(top.texts, layout, f"{top.sheet.where} {top.number}")
        yield from in_batches(_rows(top, places, layout), list(places), top.sheet.where)


def read_sheet_lines(path: Path, name: str | None) -> list[str]:
    """Each row with tabs between its cells."""
    with ExitStack() as stack:
        _refuse_several(sheets := _filled_sheets(path, name, stack))
        return ["\t".join(map(_shown, cells)) for sheet in sheets for _, cells in sheet.rows()]


class _Sheet:
    def __init__(self, path: Path, sheet: Any, stack: ExitStack) -> None:
        self.path, self.name, self.where = path, str(sheet.title), f"{path}, sheet {sheet.title!r}, row"
        self._sheet, self._stack = sheet, stack
        self._formula_row: tuple[int, Cells] = 0, ()

    def rows(self) -> Iterator[tuple[int, Cells]]:
        return _numbered_rows(self._sheet, self.path)

    def value(self, cell: Any, role: str) -> str | None:
        if cell.value is None:
            # A program that writes formulas may leave it to Excel to compute them.
            if (
                cell.data_type == "n"
                and hasattr(cell, "row")
                and not role.startswith(PERSON)
                and self._is_formula(cell)
            ):
                raise self._fault(cell, "is a formula with no stored result; open the workbook in Excel and save it")
            return None
        if cell.data_type == "e":
            if role in ("client", "record", "time"):
                raise self._fault(cell, f"holds the error {cell.value[:20]}, and every row needs its {role}")
            return None
        if cell.data_type == "n" and role in ("client", "record") and abs(cell.value) >= _LARGEST_EXACT_NUMBER:
            raise self._fault(cell, "is an id of over 15 digits, which Excel has rounded; export ids as text")
        return _shown(cell)

    @cached_property
    def _formula_rows(self) -> Iterator[tuple[int, Cells]]:
        return _numbered_rows(_open(self.path, self._stack, values=False)[self.name], self.path)

    def _is_formula(self, cell: Any) -> bool:
        """Cells are asked about in the order of their rows."""
        while self._formula_row[0] < cell.row:
            self._formula_row = next(self._formula_rows)
        return bool(self._formula_row[1][cell.column - 1].data_type == "f")

    def _fault(self, cell: Any, problem: str) -> InputError:
        return InputError(f"{self.where} {cell.row}: the cell {cell.coordinate} {problem}")


class _Top(NamedTuple):
    """The row that is likeliest to be a sheet's header."""

    sheet: _Sheet
    number: int
    texts: list[str]


def _filled_sheets(path: Path, name: str | None, stack: ExitStack) -> list[_Sheet]:
    sheets = _open(path, stack, values=True).worksheets
    if name is None:
        chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    elif not (chosen := [sheet for sheet in sheets if sheet.title.strip().casefold() == name.strip().casefold()]):
        present = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{path} has no sheet {name!r} (data.sheet); its sheets are {present}")
    wrapped = (_Sheet(path, sheet, stack) for sheet in chosen)
    return [sheet for sheet in wrapped if any(_is_filled(cells) for _, cells in sheet.rows())]


def _refuse_several(sheets: Sequence[_Sheet]) -> None:
    """One may be a copy of another, so they are not joined."""
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"{sheets[0].path} has a table on each of the sheets {names}; name one in data.sheet")


def _top_of(sheet: _Sheet, layout: Layout) -> _Top:
    filled = (_Top(sheet, number, list(map(_shown, cells))) for number, cells in sheet.rows() if _is_filled(cells))
    rows = list(islice(filled, ROWS_SEARCHED))
    if not layout.header:  # A row ends at its last filled cell.
        return rows[0]._replace(texts=rows[0].texts + [""] * (max(len(row.texts) for row in rows) - len(rows[0].texts)))
    header = next((row for row in rows if is_header(row.texts, layout)), None)
    return header or max(rows, key=lambda row: (count_named(row.texts, layout), sum(map(bool, row.texts))))


def _rows(top: _Top, places: dict[str, int], layout: Layout) -> Iterator[Row]:
    headings = [top.texts[place] for place in places.values()] if layout.header else None
    for number, cells in top.sheet.rows():
        if number >= top.number + layout.header:
            values = [top.sheet.value(cells[at], role) if at < len(cells) else None for role, at in places.items()]
            if layout.keeps_every_row or (values != headings and _is_filled(cells)):
                yield number, values


def _is_filled(cells: Cells) -> bool:
    return any(cell.value is not None and str(cell.value).strip() for cell in cells)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)  # Excel stores a carriage return as _x000D_.
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time.min else value)
    text = as_text(value, "text") or ""
    # Under the format 000, the id 7 is 007 on the screen and in any export.
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text


def _open(path: Path, stack: ExitStack, *, values: bool) -> Any:
    import openpyxl  # It takes a quarter of a second.

    with _reading(path):
        file = stack.enter_context(path.open("rb"))
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= LARGEST_WORKBOOK:
            return openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
    raise InputError(
        f"{path} unzips to more than {LARGEST_WORKBOOK >> 20} MiB, the limit for a workbook; save the sheet as CSV"
    )


def _numbered_rows(sheet: Any, path: Path) -> Iterator[tuple[int, Cells]]:
    sheet.reset_dimensions()  # Some programs state too small a range, which would cut the table short.
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with _reading(path):
            piece = list(islice(rows, ROWS_SEARCHED))
        if not piece:
            return
        if piece[-1][0] > _MOST_ROWS:
            raise InputError(f"{path}, sheet {sheet.title!r} has more than {_MOST_ROWS:,} rows, the limit for a sheet")
        yield from piece


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """openpyxl raises many kinds of error, and they and its warnings may quote a cell."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or "it is damaged, has a password, or is in another format"
        raise InputError(f"cannot read {path} as an Excel workbook: {cause}") from None
