"""Token stores on disk, by the content that they were made from. They hold private text: only the user reads them."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import IO

import tokenizers

from fedmeta.data.digest import digest
from fedmeta.data.federation.store import VERSION, DamagedStoreError, TokenStore, write_store
from fedmeta.data.readers.findings import Check
from fedmeta.data.readers.spool import Spool
from fedmeta.data.readers.table import Rows, Table
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import FedmetaError
from fedmeta.files import PRIVATE_FOLDER

_DAY = 24 * 3600
_KEPT_FOR = {".tokens": 30 * _DAY, ".partial": _DAY}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedmeta", "data")


def cached_store(
    rows: Rows,
    complete: Callable[[Table], Vocabulary],
    recipe: object,
    *,
    window: int,
    is_public: bool = False,
    merges_clients: bool = False,
    checks: Sequence[Check] = (),
) -> TokenStore:
    """`complete` may change the table, and gives its vocabulary.

    `recipe` is JSON that holds all that `complete` and the checks depend on, apart from the table.
    """
    reading = astuple(rows.layout), rows.file_names, is_public, merges_clients
    key = digest(VERSION, _code(), rows.fingerprint(), reading, recipe)
    entry = cache_folder() / f"{key}.tokens"
    with suppress(OSError, DamagedStoreError), entry.open("rb") as found:
        store = TokenStore(found, name=rows.name, window=window)
        with suppress(OSError):
            os.utime(entry)
        return store

    def build(file: IO[bytes], folder: Path | None) -> TokenStore:
        # The text waits in a file without a name, so not even a killed process leaves it behind.
        with tempfile.TemporaryFile(dir=folder) as scratch:
            table = Table(rows, Spool(scratch), is_public=is_public, merges_clients=merges_clients, checks=checks)
            write_store(file, table, complete(table))
        return TokenStore(file, name=rows.name, window=window)

    partial = _new_file(entry.parent)
    try:
        if partial is None:
            with tempfile.TemporaryFile() as file:
                return build(file, None)
        with partial.open("r+b") as file:
            store = build(file, entry.parent)
        # No fsync: an entry that a crash cuts short fails its checksum.
        partial.replace(entry)
        return store
    except OSError as error:
        raise FedmetaError(
            f"cannot write the tokens of {rows.name} to {entry.parent if partial else tempfile.gettempdir()}: "
            f"{error.strerror}; make room there, or set XDG_CACHE_HOME to another folder"
        ) from error
    finally:
        if partial:
            partial.unlink(missing_ok=True)


def _new_file(folder: Path) -> Path | None:
    """None if the cache cannot be written to. A cache only saves time."""
    try:
        folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        for old in folder.iterdir():
            with suppress(FileNotFoundError):
                if old.suffix in _KEPT_FOR and time.time() - old.stat().st_mtime > _KEPT_FOR[old.suffix]:
                    old.unlink()
        descriptor, name = tempfile.mkstemp(".partial", dir=folder)
    except OSError:
        return None
    os.close(descriptor)
    return Path(name)


@cache
def _code() -> str:
    """A change to a reader or to the tokenizer must not be served older tokens."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(tokenizers.__version__, [path.read_text(encoding="utf-8") for path in files])
