"""Opens a text file, and reads lines of a bounded length."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from fedmeta.errors import InputError

LONGEST_LINE = 10_000_000
"""In characters. It bounds a row's text too."""


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Bad bytes are kept for `require_utf8`, whose caller knows their line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path) -> Iterator[str]:
    """With their line ends."""
    with open_text(path) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 2), ""), 1):
            if len(line) > LONGEST_LINE and len(line.rstrip("\r\n")) > LONGEST_LINE:
                raise InputError(f"{path}, line {number}: longer than the limit of {LONGEST_LINE:,} characters")
            if line.isascii():
                yield line
            else:
                require_utf8(line, path, number)
                # Files joined end to end keep each one's byte-order mark.
                yield line.removeprefix("\ufeff")


def require_utf8(text: str, path: Path, first_line: int) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise InputError(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None
