"""Reads a source into a token store, unless the cache has it."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

import tokenizers

from fedmeta.cache import cache_entry, draft_of
from fedmeta.data.federation.store import DamagedStoreError, TokenStore, write_store
from fedmeta.data.readers.findings import Check
from fedmeta.data.readers.spool import Spool
from fedmeta.data.readers.table import Rows, Table
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import FedmetaError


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
    reading = rows.layout.identity, rows.file_names, is_public, merges_clients
    entry = cache_entry("data", ".tokens", tokenizers.__version__, rows.fingerprint(), reading, recipe)
    with suppress(OSError, DamagedStoreError), entry.open("rb") as found:
        return TokenStore(found, name=rows.name, window=window)

    with draft_of(entry) as draft:
        folder = entry.parent if draft else tempfile.gettempdir()
        try:
            # The text waits in a file without a name, so not even a killed process leaves it behind.
            with (
                draft.open("r+b") if draft else tempfile.TemporaryFile() as file,
                tempfile.TemporaryFile(dir=folder) as scratch,
            ):
                table = Table(rows, Spool(scratch), is_public=is_public, merges_clients=merges_clients, checks=checks)
                write_store(file, table, complete(table))
                return TokenStore(file, name=rows.name, window=window)
        except OSError as error:
            raise FedmetaError(
                f"cannot write the tokens of {rows.name} to {folder}: {error.strerror}; make room there, or set "
                "XDG_CACHE_HOME to another folder"
            ) from error
