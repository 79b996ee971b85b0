"""JSON Lines, and the `.json` files that hold one document: LEAF's, or an array of rows."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.json_values import as_text
from fedmeta.data.readers.layout import OWN, Layout, fold
from fedmeta.data.readers.leaf import is_leaf, read_leaf
from fedmeta.data.readers.lines import LONGEST_LINE, open_text, read_lines, require_decoded
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

LARGEST_DOCUMENT = 2**30
"""In bytes, or in characters once unzipped. A document is parsed whole."""

_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*(\{|$)")
_ROWS_TO_SHOW_A_KEY = 1000

# Python and pandas write NaN for a missing value.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def read_json_lines(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    if _ARRAY_OF_ROWS.match(_first_line(file.path, layout.encoding)):
        return read_json(file, layout)
    advice = "each line must be one JSON object"
    lines = enumerate(read_lines(file.path, layout.encoding), 1)
    objects = ((number, _parse(line, file.path, number, advice)) for number, line in lines if line.strip())
    return _batches(objects, f"{file.path}, line", layout)


def read_json(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    if _starts_with_a_row(file.path, layout.encoding):
        return read_json_lines(file, layout)
    document = _document(file.path, layout.encoding)
    if is_leaf(document):
        return read_leaf(document, file.path, layout)
    if not isinstance(document, list):
        raise InputError(f"{file.path} is not JSON Lines, an array of rows, or a LEAF file with `user_data`")
    return _batches(enumerate(document, 1), f"{file.path}, item", layout)


def _first_line(path: Path, encoding: str) -> str:
    with open_text(path, encoding) as file:
        while (line := file.readline(LONGEST_LINE)).isspace():
            pass
    return line


def _starts_with_a_row(path: Path, encoding: str) -> bool:
    line = _first_line(path, encoding)
    with suppress(ValueError, RecursionError):
        first = _DECODER.decode(line)
        return isinstance(first, dict) and not is_leaf(first)
    return not line


def _document(path: Path, encoding: str) -> Any:
    if path.stat().st_size <= LARGEST_DOCUMENT:
        with open_text(path, encoding) as file:
            text = file.read(LARGEST_DOCUMENT + 1)
        if len(text) <= LARGEST_DOCUMENT:
            require_decoded(text, path, 1, encoding)
            return _parse(text, path, 1, "it must be JSON Lines, an array of rows, or a LEAF file")
    raise InputError(
        f"{path} is larger than {LARGEST_DOCUMENT >> 30} GiB, the limit for one JSON document; "
        "split it into shards, or save it as JSON Lines"
    )


def _parse(text: str, path: Path, first_line: int, advice: str) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        line, problem = first_line + error.lineno - 1, f"{error.msg}: character {error.colno}"
    except RecursionError:
        line, problem = first_line, "nested too deeply"
    except ValueError:
        line, problem = first_line, "a number is too long"
    raise InputError(f"{path}, line {line}: not valid JSON ({problem}); {advice}")


def _batches(objects: Iterable[tuple[int, Any]], where: str, layout: Layout) -> Iterator[Batch]:
    for roles, rows in groupby(_rows(objects, where, layout), key=itemgetter(0)):
        yield from in_batches(map(itemgetter(1), rows), roles, where)


def _rows(objects: Iterable[tuple[int, Any]], where: str, layout: Layout) -> Iterator[tuple[tuple[str, ...], Row]]:
    """Each with the roles of its values. They grow when a row brings a new key that names a person."""
    roles = (*layout.columns, *(["next"] if fold(layout.text) == "x" else []))
    keys_by_shape: dict[tuple[str, ...], list[str | None]] = {}
    omissions = _Omissions(layout, where)
    for count, (number, row) in enumerate(objects):
        if count == _ROWS_TO_SHOW_A_KEY and not omissions.keys_of_full_rows:
            omissions.refuse_other_names()
        if not isinstance(row, dict):
            example = '{"client": "a", "text": "hi"}'
            raise InputError(f"{where} {number}: not a JSON object; each row must be one, such as {example}")
        if (keys := keys_by_shape.get(shape := tuple(row))) is None:
            found = layout.find(omissions.completed(shape, number), f"{where} {number}")
            if new := [role for role in found if role not in roles]:
                roles, keys_by_shape = (*roles, *new), {}
            keys = keys_by_shape[shape] = [found.get(role) for role in roles]
        try:
            yield roles, (number, [as_text(row.get(key), role) for role, key in zip(roles, keys, strict=True)])
        except ValueError as error:
            raise InputError(f"{where} {number}: {error}") from None
    omissions.refuse_other_names()


class _Omissions:
    """Many exports leave out a key whose value is null, such as the text of a message that is a photo."""

    def __init__(self, layout: Layout, where: str) -> None:
        self._layout, self._where = layout, where
        self._optional = {
            name for role, name in layout.columns.items() if role in ("text", "label", "pair") or role.startswith(OWN)
        }
        self._first_rows: dict[tuple[str, ...], int] = {}
        self.keys_of_full_rows: set[str] = set()

    def completed(self, keys: tuple[str, ...], number: int) -> tuple[str, ...]:
        present = set(map(fold, keys))
        if absent := [name for name in self._optional if fold(name) not in present]:
            self._first_rows.setdefault(keys, number)
        else:
            self.keys_of_full_rows.update(keys)
        return *keys, *absent

    def refuse_other_names(self) -> None:
        """A key that no full row has may hold the text under another name."""
        for keys, number in self._first_rows.items():
            if not keys or not self.keys_of_full_rows.issuperset(keys):
                self._layout.find(keys, f"{self._where} {number}")
