"""Finds the files that a path, a folder or a glob names."""

import difflib
import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from fedmeta.data.digest import digest
from fedmeta.data.settings import BUILT_IN_SOURCES
from fedmeta.errors import InputError

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "text"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
}
_ENDINGS = f"{', '.join(_FORMATS)}, with .gz after it if the file is gzipped"
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "_success", "_metadata", "_common_metadata", "_temporary"}


@dataclass(frozen=True)
class SourceFile:
    path: Path
    parts: tuple[str, ...]
    """Its path below the folder, or below the fixed part of the glob."""
    format: Format

    @cached_property
    def content(self) -> str:
        """A hash of its bytes."""
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error


@dataclass(frozen=True)
class Source:
    path: Path
    files: tuple[SourceFile, ...]
    """In the order of their names. Either all are text files or none is."""
    skipped: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_text(self) -> bool:
        return self.files[0].format == "text"

    @property
    def is_one_file(self) -> bool:
        return self.files[0].path == self.path

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of its files, for messages."""
        return tuple(os.fsencode("/".join(file.parts)).decode(errors="backslashreplace") for file in self.files)

    def fingerprint(self, without: Collection[int] = ()) -> str:
        """Follows the content, and names only where they can be ids. `without` holds places in `files`."""
        files = (file for place, file in enumerate(self.files) if place not in without)
        return digest(
            self.is_one_file,
            [(file.format, file.parts if self.is_text else file.parts[:-1], file.content) for file in files],
        )

    def stamps(self) -> list[tuple[int, int]]:
        """Changes when a file is written to."""
        return [(status.st_size, status.st_mtime_ns) for status in (file.path.stat() for file in self.files)]

    def warnings(self) -> Iterator[str]:
        if self.skipped:
            yield (
                f"Files of {self.name} that are not read, since their names give another format: "
                f"{len(self.skipped):,}, such as {self.skipped[0].name}."
            )


def find_source(path: str | Path, key: str) -> Source:
    """`key` is the setting that holds the path, for messages."""
    path = Path(path)
    try:
        if path.is_dir():
            return _of_many(path, path, list(_files_below(path)), key)
        if path.is_file():
            if (kind := format_of(path)) is None:
                raise InputError(f"{key}: the name of {path} gives no known format; it must end in {_ENDINGS}")
            return Source(path, (SourceFile(path, (path.name,), kind),))
        if path.exists():
            raise InputError(f"{key}: {path} is a pipe or a device; save its content as a file")
        if glob.escape(str(path)) == str(path):
            raise InputError(f"{key}: {path} does not exist{_hint(path, key)}")
        # The folders that exist are taken literally, so brackets in their names are no pattern.
        root = next(folder for folder in path.parents if folder.is_dir())
        matches = [root / match for match in glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True)]  # noqa: PTH207
        found = {file for match in matches if not _is_clutter(match.name) for file in _files_below(match)}
        return _of_many(path, root, list(found), key)
    except OSError as error:
        raise InputError(f"{key}: cannot read {error.filename or path}: {error.strerror}") from error


def refuse_overlap(private: Source, public: Source) -> None:
    contents = {file.content for file in private.files}
    for file in public.files:
        if file.content in contents and file.path.stat().st_size:
            raise InputError(
                f"data.public ({file.path}) is data.source, a part of it or a copy of one, which would make "
                "private text public; name another file, or list those who agreed in data.public_clients"
            )


def plain_name(path: Path) -> Path:
    """The file's name as it would be without gzip."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def is_readme(path: Path) -> bool:
    return path.name.lower().startswith(("readme", "licen"))


def _of_many(path: Path, root: Path, found: list[Path], key: str) -> Source:
    found.sort(key=lambda file: (_natural(file), file))
    formats = {file: format_of(file) for file in found}
    tables = [file for file, kind in formats.items() if kind not in (None, "text", "xlsx")]
    texts = [file for file, kind in formats.items() if kind == "text" or not file.suffix]
    others = [file for file in texts if not is_readme(file)]
    if not tables and not others:  # Beside other files, a workbook is most often what they were exported from.
        tables = [file for file, kind in formats.items() if kind == "xlsx"]
    if tables and others:
        raise InputError(
            f"{key}: {path} holds both tables ({tables[0].name}) and text files ({others[0].name}); "
            f'choose one kind with a glob, such as "{root / "*"}{tables[0].suffix}"'
        )
    if not (chosen := tables or texts):
        problem = f"holds no file that ends in {_ENDINGS}" if found or path == root else "matches no file"
        raise InputError(f"{key}: {path} {problem}")
    files = tuple(SourceFile(file, file.parts[len(root.parts) :], formats[file] or "text") for file in chosen)
    read = set(chosen)
    return Source(path, files, tuple(file for file in found if file not in read))


def _files_below(path: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        path.stat()  # A broken link is a missing file, and is not passed over.
        if path.is_file():
            yield path
    elif (real := os.path.realpath(path)) not in above:
        for child in path.iterdir():
            if not _is_clutter(child.name):
                yield from _files_below(child, above | {real})


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def format_of(path: Path) -> Format | None:
    return _FORMATS.get(plain_name(path).suffix.lower())


def _natural(path: Path) -> list[int | str]:
    """Puts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", path.as_posix()))]


def _hint(path: Path, key: str) -> str:
    near = difflib.get_close_matches(path.name.lower(), BUILT_IN_SOURCES, n=1, cutoff=0.7)
    return f'; did you mean the built-in source "{near[0]}"?' if near and key == "data.source" else ""
