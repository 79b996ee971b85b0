"""Reads `data.public_clients`: the ids of the clients who agreed to be public."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from fedmeta.data.federation.public import reading_public
from fedmeta.data.file_format import FileFormat
from fedmeta.data.readers.ids import plain_ids
from fedmeta.data.readers.layout import fold
from fedmeta.data.readers.lines import read_lines
from fedmeta.data.readers.sources import format_of
from fedmeta.data.readers.workbook import read_sheet_lines
from fedmeta.data.settings import DataSettings
from fedmeta.errors import InputError

_HEADINGS = ("id", "ids", "client", "clients", "client_id", "public_clients")
_SEPARATORS = ",;\t"
_ID = re.compile(r"[\w.@+/-]{1,64}", re.ASCII)


class PublicList:
    """An id must be spelt as in the source, since a guess could publish someone else."""

    def __init__(self, settings: DataSettings) -> None:
        listed = settings.public_clients
        self.is_file = isinstance(listed, str)
        self._key = f"data.public_clients ({listed})" if self.is_file else "data.public_clients"
        self._headings = {*_HEADINGS, fold(settings.client_column)}
        with reading_public("data.public_clients", settings) as saved:
            lines = _lines(Path(listed), saved) if isinstance(listed, str) else listed or ()
            entries = [unicodedata.normalize("NFC", line.strip()) for line in lines]
        self.entries = [entry for entry in entries if entry.strip(_SEPARATORS)] if self.is_file else entries
        if listed is not None and not self.entries:
            raise InputError(f"{self._key} lists no client")

    def among(self, clients: Mapping[str, str]) -> list[str]:
        """The listed clients. `clients` has the client that each id in the source is read as."""
        if not self.entries:
            return []
        listed = self._ids(clients)
        public = {clients[each] for each in listed}
        for unlisted in sorted(each for each, client in clients.items() if client in public and each not in listed):
            named = min(each for each in listed if clients[each] == clients[unlisted])
            raise InputError(
                f"{self._key} lists {named!r} and not {unlisted!r}, which data.merge_alike_clients reads as the same "
                "client. List both if they are one, and else neither"
            )
        return sorted(public)

    def _ids(self, known: Collection[str]) -> set[str]:
        found, unknown = set(), []
        for place, entry in enumerate(self.entries):
            readings = list(_readings(entry)) if self.is_file else [entry]
            match = next((each for each in readings if each in known), None)
            if self.is_file and place == 0 and not self._headings.isdisjoint(map(fold, readings)):
                if match is not None:
                    raise InputError(
                        f"{self._key} begins with {match!r}, which may be a heading or the client of that name. "
                        "Remove the heading, or put that client on a later line"
                    )
            elif match is not None:
                found.add(match)
            elif not (self.is_file and entry.startswith("#")):
                unknown.append((place, readings[-1]))
        if unknown:
            more = f", nor are {len(unknown) - 1:,} more of its ids" if len(unknown) > 1 else ""
            place, first = unknown[0]
            hint = _hint(first, known)
            # The wrong file may have been named, and its rows are private.
            shown = repr(first) if hint or not self.is_file or _ID.fullmatch(first) else f"entry {place + 1:,}"
            raise InputError(
                f"{self._key} lists {shown}, which is no client of data.source{more}. Give one id "
                f"{'on each line' if self.is_file else 'in each item'}, spelt as there{hint}"
            )
        if not found:
            raise InputError(f"{self._key} lists no client")
        return found


def _lines(path: Path, saved: FileFormat) -> Iterable[str]:
    return read_sheet_lines(path, saved.sheet) if format_of(path) == "xlsx" else read_lines(path, saved.encoding)


def _readings(line: str) -> Iterator[str]:
    """The line itself, then its only cell, as a spreadsheet would have written that."""
    yield line
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator)) if cell.strip()]
            if len(cells) == 1 and cells != [line]:
                yield cells[0]


def _hint(unknown: str, known: Collection[str]) -> str:
    ids = pl.Series([unknown, *known])
    plain = plain_ids(ids).str.strip_chars_start("0")
    alike = ids.filter(plain == plain[0])[1:].sort()
    return f"; the source has {alike[0]!r}" if len(alike) else ""
