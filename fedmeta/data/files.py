"""A user's files: the federation in `data.source`, and the corpus in `data.public`."""

import difflib
import filecmp
import stat
from pathlib import Path

from fedmeta.data.corpus import Texts
from fedmeta.data.jsonl import SUFFIXES, fold, read_jsonl
from fedmeta.data.settings import BUILT_IN_SOURCES, DataSettings
from fedmeta.data.table import TableCorpus
from fedmeta.errors import InputError

_LIKELY_RECORD_COLUMNS = ("record", "record_id", "patient", "patient_id")


def check_files(settings: DataSettings) -> None:
    """Refuse paths that cannot work, before any rows are read."""
    source = None if settings.source in BUILT_IN_SOURCES else Path(settings.source)
    if source:
        near = difflib.get_close_matches(source.name.lower(), BUILT_IN_SOURCES, n=1, cutoff=0.7)
        hint = f'; did you mean the built-in source "{near[0]}"?' if near else ""
        _check_file("data.source", source, hint)
    if settings.public is not None:
        _check_file("data.public", Path(settings.public))
        if source and filecmp.cmp(source, settings.public, shallow=False):
            raise InputError(
                f"data.public ({settings.public}) is data.source or a copy of it, which would make all the "
                "private text public; name another file, or use data.public_fraction"
            )


def load_file(settings: DataSettings) -> TableCorpus:
    path = Path(settings.source)
    columns = {
        "client": settings.client_column,
        "text": settings.text_column,
        "record": settings.record_column,
        "time": settings.time_column,
    }
    wanted = {role: name for role, name in columns.items() if name is not None}
    table, present = read_jsonl(path, wanted)
    if settings.record_column is not None:
        return TableCorpus(table, name=path.name, record_unit=f"all rows that share {settings.record_column!r}")
    unused = set(_LIKELY_RECORD_COLUMNS) - set(map(fold, wanted.values()))
    warnings = tuple(
        f"{path.name} has a column {column!r}, but data.record_column is not set, so each row is protected "
        f'on its own. To protect the rows that share it together, set data.record_column = "{column}".'
        for column in sorted(present)
        if fold(column) in unused
    )
    return TableCorpus(table, name=path.name, record_unit="one row", warnings=warnings)


def read_public_file(path: Path, text_column: str) -> Texts:
    """Each row of a public corpus as one record."""
    table, _ = read_jsonl(path, {"text": text_column})
    return Texts(table["text"].to_list(), [1] * len(table))


def _check_file(key: str, path: Path, hint: str = "") -> None:
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):
            path.open("rb").close()
    except FileNotFoundError:
        raise InputError(f"{key}: {path} does not exist{hint}") from None
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}") from error
    if stat.S_ISDIR(mode):
        raise InputError(f"{key}: {path} is a folder; name a JSON Lines file{hint}")
    if not path.name.lower().removesuffix(".gz").endswith(SUFFIXES):
        raise InputError(
            f"{key}: {path} is not named as JSON Lines; the name must end in {', '.join(SUFFIXES)}, "
            "with .gz after it if the file is gzipped"
        )
