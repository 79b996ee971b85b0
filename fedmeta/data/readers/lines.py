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
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Bad bytes are kept for `require_decoded`, whose caller knows their line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with opener(path, "rt", encoding=codec, errors="surrogateescape", newline="") as file:
            yield file
    except UnicodeError:
        raise _wrong_encoding(str(path), encoding) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """With their line ends."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 2), ""), 1):
            if len(line) > LONGEST_LINE and len(line.rstrip("\r\n")) > LONGEST_LINE:
                raise InputError(f"{path}, line {number}: longer than the limit of {LONGEST_LINE:,} characters")
            if number == 1 and line.count("\0") > len(line) / 3:  # UTF-16 decodes as most encodings without a fault.
                raise _wrong_encoding(f"{path}, line 1", encoding)
            if line.isascii():
                yield line
            else:
                require_decoded(line, path, number, encoding)
                # Files joined end to end keep each one's byte-order mark.
                yield line.removeprefix("\ufeff")


def require_decoded(text: str, path: Path, first_line: int, encoding: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise _wrong_encoding(f"{path}, line {line}", encoding) from None


def _wrong_encoding(where: str, encoding: str) -> InputError:
    return InputError(
        f"{where}: the text is not {encoding.upper()}; set data.encoding to what it was saved in, such as "
        '"utf-8", "cp1252" (Western Windows) or "utf-16" (Excel\'s Unicode Text)'
    )
