"""Reads a JSON Lines file into a table."""

import gzip
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from fedmeta.errors import InputError

SUFFIXES = (".jsonl", ".ndjson", ".json")
# Python and pandas write NaN for a missing value.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def fold(column: str) -> str:
    """Column names match whatever their case and surrounding space."""
    return column.strip().casefold()


def read_jsonl(path: Path, columns: Mapping[str, str]) -> tuple[pl.DataFrame, set[str]]:
    """The table, and the names of all the file's columns.

    `columns` gives the file's name for each one wanted, out of `client`, `record`, `time` and `text`.
    """
    values: dict[str, list[Any]] = {role: [] for role in columns}
    keys_by_layout: dict[tuple[str, ...], dict[str, str]] = {}
    for number, line in _lines(path):
        try:
            row = _parse(line)
            layout = tuple(row)
            if layout not in keys_by_layout:
                keys_by_layout[layout] = {role: _find(role, name, layout) for role, name in columns.items()}
            for role, key in keys_by_layout[layout].items():
                values[role].append(_CONVERTERS[role](key, row[key]))
            if (times := values.get("time")) and type(times[-1]) is not type(times[0]):
                value = row[keys_by_layout[layout]["time"]]
                raise ValueError(f"{columns['time']!r} mixes numbers and dates at {_show(value)}; use one kind")
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    if not keys_by_layout:
        raise InputError(f"{path} is empty; it needs one JSON object a line")
    return pl.DataFrame(values), {key for layout in keys_by_layout for key in layout}


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    open_text = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Bad bytes are kept until `_parse`, which knows their line.
        with open_text(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as lines:
            yield from ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _parse(line: str) -> dict[str, Any]:
    try:
        line.encode()
        row = _DECODER.decode(line)
    except UnicodeEncodeError:
        raise ValueError("the text is not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON ({error.msg}: character {error.pos + 1}); each line must be one JSON object"
        ) from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(row, dict):
        raise ValueError('not a JSON object; each line must be one, such as {"client": "a", "text": "hi"}')
    return row


def _find(role: str, name: str, keys: tuple[str, ...]) -> str:
    matches = [name] if name in keys else [key for key in keys if fold(key) == fold(name)]
    if len(matches) != 1:
        problem = "several columns match" if matches else "there is no column"
        present = ", ".join(map(repr, keys)) or "none"
        raise ValueError(f"{problem} {name!r} (data.{role}_column); the columns are {present}")
    return matches[0]


def _identifier(column: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes 7.0 for 7
    identifier = _text(column, value).strip()
    if not identifier:
        raise ValueError(f"{column!r} is empty; every row needs this id")
    return identifier


def _text(column: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{column!r} holds a JSON list or object; it must be text")
    # Text cut short can end in half an emoji, which JSON can spell and UTF-8 cannot.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _time(column: str, value: object) -> float | datetime:
    text = str(value).strip()
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    raise ValueError(f"{column!r} is {_show(value)}; a time must be a number or ISO 8601, such as 2024-03-31T14:05:00")


def _show(value: object) -> str:
    return json.dumps(value)[:60]


_CONVERTERS = {"client": _identifier, "record": _identifier, "time": _time, "text": _text}
