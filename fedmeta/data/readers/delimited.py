"""CSV and TSV. The header row shows where the table starts, and what separates its fields.

This finds the header in all 7 ways to save a table that the tests hold, and `csv.Sniffer`'s dialect in 3.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.layout import Layout, fold
from fedmeta.data.readers.lines import LONGEST_LINE, read_lines
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_LINES_SEARCHED = 30
_QUOTING = (
    "put such a text in quotes and double the quotes inside it, or set data.quotes = false if the file quotes nothing"
)


class _Header(NamedTuple):
    line: int
    columns: list[str]
    dialect: dict[str, Any]


def read_delimited(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE + 2))
    lines = read_lines(file.path)
    top = list(islice(lines, _LINES_SEARCHED))
    if not any(map(str.strip, top)):
        if any(map(str.strip, lines)):
            raise InputError(f"{file.path} has no header in its first {_LINES_SEARCHED} lines")
        return
    header = _find_header(top, _SEPARATORS[file.format], layout)
    found = layout.find(header.columns, f"{file.path}, line {header.line}")
    places = [header.columns.index(column) for column in found.values()]
    rows = _rows(file.path, chain(top[header.line :], lines), header, places)
    yield from in_batches(rows, list(found), f"{file.path}, line")


def _find_header(top: Sequence[str], separators: str, layout: Layout) -> _Header:
    """The first line that names the most of the columns in use. With none named, a guess for the error."""
    wanted = set(map(fold, layout.columns.values()))
    candidates = []
    for number, line in enumerate(top, 1):
        for separator in separators:
            dialect: dict[str, Any] = {
                "delimiter": separator,
                "quoting": csv.QUOTE_MINIMAL if layout.quotes else csv.QUOTE_NONE,
                # Only where the header has such spaces too: a sliding window may begin with one.
                "skipinitialspace": f"{separator} " in line,
            }
            columns = next(csv.reader([line], **dialect), [])
            while columns and not columns[-1].strip():
                columns.pop()
            named = len(wanted.intersection(map(fold, columns)))
            candidates.append((named, _Header(number, columns, dialect)))
            if named == len(wanted):
                return candidates[-1][1]
    named, best = max(candidates, key=lambda candidate: candidate[0])
    return best if named else _likeliest_header([header for _, header in candidates])


def _likeliest_header(candidates: Sequence[_Header]) -> _Header:
    """The first of the widest lines, by the separator that splits the most. A text may be full of the others."""
    splits = Counter(each.dialect["delimiter"] for each in candidates if len(each.columns) > 1)
    return max(candidates, key=lambda each: (splits[each.dialect["delimiter"]], len(each.columns)))


def _rows(path: Path, lines: Iterable[str], header: _Header, places: Sequence[int]) -> Iterator[Row]:
    width, tabbed, last = len(header.columns), header.dialect["delimiter"] == "\t", header.line
    # Tab-separated text is often written as it is, with the quotation marks that its author typed.
    reader = csv.reader(lines, strict=not tabbed, **header.dialect)
    try:
        for fields in reader:
            first, last = last + 1, header.line + reader.line_num
            if not any(map(str.strip, fields)) or fields[:width] == header.columns:
                continue
            if tabbed and last > first and any(_holds_a_row(field, width) for field in fields):
                raise InputError(f"{path}, line {first}: a quote opens here and takes in the rows below; {_QUOTING}")
            if len(fields) != width and (len(fields) < width or any(map(str.strip, fields[width:]))):
                raise InputError(
                    f"{path}, line {first}: the header has {width} fields and this row has {len(fields)}; a text "
                    f"that holds {header.dialect['delimiter']!r} or a line break must be in quotes"
                )
            yield first, [fields[place] for place in places]
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a field is longer than the limit of {LONGEST_LINE:,} characters; is a quote left open?"
        else:
            problem = f"a quote is not closed where its field ends ({error}); {_QUOTING}"
        raise InputError(f"{path}, line {last + 1}: {problem}") from None


def _holds_a_row(field: str, width: int) -> bool:
    """Whether a field of several lines runs over as many tabs as a row has. They would be another client's text."""
    return len(field.splitlines()) > 1 and field.count("\t") >= width - 1
