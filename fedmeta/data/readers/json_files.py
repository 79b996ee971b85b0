"""JSON Lines, and the `.json` files that hold one document: LEAF's, or an array of rows."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.json_values import as_text
from fedmeta.data.readers.layout import Layout, fold
from fedmeta.data.readers.leaf import is_leaf, read_leaf
from fedmeta.data.readers.lines import LONGEST_LINE, open_text, read_lines, require_utf8
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

LARGEST_DOCUMENT = 2**30
"""In bytes, or in characters once unzipped. A document is parsed whole."""

# Python and pandas write NaN for a missing value.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def read_json_lines(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    advice = "each line must be one JSON object"
    lines = enumerate(read_lines(file.path), 1)
    objects = ((number, _parse(line, file.path, number, advice)) for number, line in lines if line.strip())
    return _batches(objects, f"{file.path}, line", layout)


def read_json(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    if _starts_with_a_row(file.path):
        return read_json_lines(file, layout)
    document = _document(file.path)
    if is_leaf(document):
        return read_leaf(document, file.path, layout)
    if not isinstance(document, list):
        raise InputError(f"{file.path} is not JSON Lines, an array of rows, or a LEAF file with `user_data`")
    return _batches(enumerate(document, 1), f"{file.path}, item", layout)


def _starts_with_a_row(path: Path) -> bool:
    with open_text(path) as file:
        while (line := file.readline(LONGEST_LINE)).isspace():
            pass
    with suppress(ValueError, RecursionError):
        first = _DECODER.decode(line)
        return isinstance(first, dict) and not is_leaf(first)
    return not line


def _document(path: Path) -> Any:
    if path.stat().st_size <= LARGEST_DOCUMENT:
        with open_text(path) as file:
            text = file.read(LARGEST_DOCUMENT + 1)
        if len(text) <= LARGEST_DOCUMENT:
            require_utf8(text, path, 1)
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
    for number, row in objects:
        if not isinstance(row, dict):
            example = '{"client": "a", "text": "hi"}'
            raise InputError(f"{where} {number}: not a JSON object; each row must be one, such as {example}")
        if (keys := keys_by_shape.get(shape := tuple(row))) is None:
            found = layout.find(shape, f"{where} {number}")
            if new := [role for role in found if role not in roles]:
                roles, keys_by_shape = (*roles, *new), {}
            keys = keys_by_shape[shape] = [found.get(role) for role in roles]
        try:
            yield roles, (number, [as_text(row.get(key), role) for role, key in zip(roles, keys, strict=True)])
        except ValueError as error:
            raise InputError(f"{where} {number}: {error}") from None
