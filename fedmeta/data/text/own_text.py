"""The text that a person personalizes a model on: one file, or rows from Python."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.lines import read_lines
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source, format_of
from fedmeta.data.records import Records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, tokenize
from fedmeta.errors import InputError

MOST_CHARACTERS = 10_000_000

OwnText = str | os.PathLike[str] | Iterable[str]


def read_own_text(text: OwnText, text_column: str, vocabulary: Vocabulary, window: int) -> Records:
    """One record with all the rows. A file is plain text, a row a line, unless its name gives a table's format."""
    rows, characters = [], 0
    for row in _rows_of(Path(text), text_column) if isinstance(text, str | os.PathLike) else text:
        if (characters := characters + len(row)) > MOST_CHARACTERS:
            raise InputError(f"{name_of(text)} is longer than the limit of {MOST_CHARACTERS:,} characters")
        if row.strip():
            rows.append(row.rstrip("\r\n"))
    return tokenize(Texts(rows, [len(rows)]), vocabulary, window)


def name_of(text: OwnText) -> str:
    return os.fspath(text) if isinstance(text, str | os.PathLike) else "the text to personalize on"


def _rows_of(path: Path, text_column: str) -> Iterator[str]:
    if format_of(path) in (None, "text"):
        yield from read_lines(path)
    else:
        for table in SourceRows(find_source(path, "--personalize"), Layout(text=text_column)).tables():
            yield from table["text"]
