"""CSV and TSV. The header row shows where the table starts, and what separates its fields.

This finds the header in all 7 ways to save a table that the tests hold, and `csv.Sniffer`'s dialect in 3.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedmeta.data.readers.batches import Batch, in_batches
from fedmeta.data.readers.header import ROWS_SEARCHED, count_named, find_places, is_header
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.lines import LONGEST_LINE, read_lines
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_EXCEL_SEPARATOR = re.compile(r"sep=([,;\t|])\s*")
_QUOTING = (
    "put such a text in quotes and double the quotes inside it, or set data.quotes = false if the file quotes nothing"
)


class _Header(NamedTuple):
    line: int
    """The last line above the rows."""
    columns: list[str]
    dialect: dict[str, Any]


def read_delimited(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    path, separators = file.path, layout.separator or _SEPARATORS[file.format]
    if not any(map(str.strip, read_lines(path, layout.encoding))):
        return
    header = _find_header(path, separators, layout) if layout.header else _without_header(path, separators, layout)
    rows = _rows(path, header, layout, every=layout.keeps_every_row)
    first = (header.line, header.columns) if layout.header else next(_rows(path, header, layout), None)
    if first is not None:
        places = find_places(first[1], layout, f"{path}, line {first[0]}")
        chosen = ((number, [fields[place] if fields else "" for place in places.values()]) for number, fields in rows)
        yield from in_batches(chosen, list(places), f"{path}, line")


def names_the_columns(line: str, layout: Layout) -> bool:
    return any(is_header(each.columns, layout) for each in _readings([line], _SEPARATORS["tsv"], layout))


def has_header(path: Path, layout: Layout) -> bool:
    """Whether a file that may be plain text has a line near its top that heads a table of the columns in use."""
    readings = _readings(_top(path, layout), layout.separator or _SEPARATORS["tsv"], layout)
    # A sentence may well hold one column's name between two commas.
    return any(
        len(layout.columns) > 1 or len(_even_rows(path, each, layout)) > 0
        for each in readings
        if len(each.columns) > 1 and is_header(each.columns, layout)
    )


def has_even_fields(path: Path, layout: Layout) -> bool:
    """Whether tabs, or `data.separator`, cut each row at the top into as many fields. An indent is no field."""
    rows = _even_rows(path, _Header(0, [], _dialect(layout.separator or "\t", layout)), layout)
    return len(rows) > 1 and any(sum(bool(field.strip()) for field in row) > 1 for row in rows)


def _dialect(separator: str, layout: Layout, line: str = "") -> dict[str, Any]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE + 2))
    return {
        "delimiter": separator,
        "quoting": csv.QUOTE_MINIMAL if layout.quotes else csv.QUOTE_NONE,
        # Only where the header has such spaces too: a sliding window may begin with one.
        "skipinitialspace": f"{separator} " in line,
    }


def _top(path: Path, layout: Layout) -> list[str]:
    return list(islice(read_lines(path, layout.encoding), ROWS_SEARCHED))


def _readings(lines: Iterable[str], separators: str, layout: Layout) -> Iterator[_Header]:
    """Each line as a header, by each separator."""
    for number, line in enumerate(lines, 1):
        for separator in separators:
            dialect = _dialect(separator, layout, line)
            columns = next(csv.reader([line], **dialect), [])
            while columns and not columns[-1].strip():
                columns.pop()
            yield _Header(number, columns, dialect)


def _find_header(path: Path, separators: str, layout: Layout) -> _Header:
    """The first line that names the most of the columns in use. With none named, a guess for the error."""
    if not any(map(str.strip, top := _top(path, layout))):
        raise InputError(f"{path} has no header in its first {ROWS_SEARCHED} lines")
    candidates = []
    for candidate in _readings(top, separators, layout):
        if is_header(candidate.columns, layout):
            return candidate
        candidates.append(candidate)
    # A text may be full of the other separators, so the one that splits the most lines counts.
    splits = Counter(each.dialect["delimiter"] for each in candidates if len(each.columns) > 1)
    return max(
        candidates,
        key=lambda each: (count_named(each.columns, layout), splits[each.dialect["delimiter"]], len(each.columns)),
    )


def _without_header(path: Path, separators: str, layout: Layout) -> _Header:
    """By the one separator that cuts each row at the top into as many fields."""
    top = _top(path, layout)
    if declared := _EXCEL_SEPARATOR.fullmatch(top[0]):
        return _Header(1, [], _dialect(declared[1], layout))
    candidates = [_Header(0, [], _dialect(separator, layout)) for separator in separators]
    even = [each for each in candidates if any(len(row) > 1 for row in _even_rows(path, each, layout))]
    # Texts hold commas by chance, but hardly tabs.
    even = [each for each in even if each.dialect["delimiter"] == "\t"] or even
    if len(even) > 1:
        first, second = (each.dialect["delimiter"] for each in even[:2])
        raise InputError(f"{path}: its fields may be separated by {first!r} or by {second!r}; set data.separator")
    if even:
        return even[0]
    if set(layout.columns.values()) == {"1"}:
        return candidates[0]
    # Reading by the likeliest one names the row that is at fault.
    return max(candidates, key=lambda each: sum(each.dialect["delimiter"] in line for line in top))


def _even_rows(path: Path, header: _Header, layout: Layout) -> list[list[str]]:
    """The rows at the top, or none if they are no table."""
    try:
        return [fields for _, fields in islice(_rows(path, header, layout), ROWS_SEARCHED)]
    except InputError:
        return []


def _rows(path: Path, header: _Header, layout: Layout, *, every: bool = False) -> Iterator[tuple[int, list[str]]]:
    width, tabbed, last = len(header.columns), header.dialect["delimiter"] == "\t", header.line
    lines, row_lines = islice(read_lines(path, layout.encoding), header.line, None), list[str]()
    # Tab-separated text is often written as it is, with the quotation marks that its author typed.
    reader = csv.reader(_noted(lines, row_lines) if tabbed else lines, strict=not tabbed, **header.dialect)
    try:
        for fields in reader:
            first, last = last + 1, header.line + reader.line_num
            width = width or len(fields) * any(map(str.strip, fields))
            if (
                len(row_lines) > 1
                and _swallows_rows(fields, width)
                and not _is_one_text(row_lines, header, width, layout)
            ):
                raise InputError(
                    f"{path}, line {first}: a quote opens here and takes in the rows below. Set data.quotes = false if "
                    'the file quotes nothing, or "trusted" if those lines are one text'
                )
            row_lines.clear()
            if not any(map(str.strip, fields)) or fields[:width] == header.columns:
                if every:
                    yield first, fields if any(map(str.strip, fields)) else []
                continue
            if len(fields) != width and (len(fields) < width or any(map(str.strip, fields[width:]))):
                raise InputError(
                    f"{path}, line {first}: the {'header' if layout.header else 'first row'} has {width} fields and "
                    f"this row has {len(fields)}; a text that holds {header.dialect['delimiter']!r} or a line break "
                    "must be in quotes"
                )
            yield first, fields
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a field is longer than the limit of {LONGEST_LINE:,} characters; is a quote left open?"
        else:
            problem = f"a quote is not closed where its field ends ({error}); {_QUOTING}"
        raise InputError(f"{path}, line {last + 1}: {problem}") from None


def _noted(lines: Iterable[str], notes: list[str]) -> Iterator[str]:
    for line in lines:
        notes.append(line)
        yield line


def _swallows_rows(fields: Sequence[str], width: int) -> bool:
    """Whether a field of several lines runs over as many tabs as a row has. They may be another client's text."""
    return any(len(field.splitlines()) > 1 and field.count("\t") >= width - 1 for field in fields)


def _is_one_text(lines: Sequence[str], header: _Header, width: int, layout: Layout) -> bool:
    """Two quotes that people typed can enclose whole rows, and look well quoted by chance."""
    are_rows = all(line.count("\t") >= width - 1 and line[0] != "\t" for line in lines[1:] if line.strip())
    if are_rows and layout.quotes != "trusted":
        return False
    try:
        return bool(list(csv.reader(lines, strict=True, **header.dialect)))
    except csv.Error:
        return False
