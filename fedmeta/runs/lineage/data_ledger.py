"""The record on disk of every run on a user's data. A run is entered before its first charge, and never removed."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedmeta.data.federation.sketch import MARK, Sketch
from fedmeta.errors import FedmetaError, InputError
from fedmeta.evaluation.holdout import HeldOut
from fedmeta.files import PRIVATE_FILE, PRIVATE_FOLDER, sync_folder
from fedmeta.privacy.guarantees import Ancestor, Published

FORMAT_VERSION = 1
_LONGEST_WAIT_SECONDS = 60

_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE data (  -- one row for each state and place of a source
    fingerprint TEXT NOT NULL,
    path TEXT NOT NULL,
    telling BLOB NOT NULL,
    texts BLOB NOT NULL,
    PRIMARY KEY (fingerprint, path)
);
CREATE TABLE entries (id TEXT NOT NULL, trial INTEGER NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (id, trial));
CREATE TABLE readings (
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    path TEXT NOT NULL,
    PRIMARY KEY (id, fingerprint, path)
);
"""


class DataSet(NamedTuple):
    fingerprint: str
    path: str
    sketch: Sketch

    def resembles(self, other: "DataSet") -> bool:
        """New content under an old name counts too, since it may be the same people's."""
        return self.path == other.path or self.fingerprint == other.fingerprint or self.sketch.overlaps(other.sketch)


class Entry(Published):
    run: Ancestor
    entered: datetime
    data: str
    folder: str | None
    """None for an ancestor that the ledger first met through its child."""
    selected_on: HeldOut | None = None
    """What the scores of a sweep or a comparison have read."""
    selecting_rows: tuple[int, ...] = ()
    """Where that is each client's earliest records, a sample of their rows' marks. Only the first trial has it."""

    @property
    def is_counted(self) -> bool:
        """A seeded or unprotected run has no figure to add."""
        return self.run.noise == "secret" and self.run.is_bounded


def ledger_path() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    # The standard ignores a relative path, which would give each working folder a ledger of its own.
    return (state if state.is_absolute() else Path.home() / ".local" / "state") / "fedmeta" / "spent" / "ledger.sqlite"


def known_sketch(fingerprint: str) -> Sketch | None:
    with _opened() as connection:
        rows = connection.execute("SELECT telling, texts FROM data WHERE fingerprint = ?", (fingerprint,)).fetchall()
        return _sketch(*rows[0]) if rows else None


def read_entries(data: Sequence[DataSet] | None = None) -> list[Entry]:
    """Those of the runs that have read any of this data, or else all. It writes nothing."""
    with _opened() as connection:
        connection.execute("BEGIN")
        return _entries(connection, data)


def enter(entries: Sequence[Entry], data: Sequence[DataSet]) -> list[Entry]:
    """Enter each id that is new, and return all the entries for this data. They are on disk when this returns."""
    _create(ledger_path())
    with _opened() as connection, connection:
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("BEGIN IMMEDIATE")
        for each in data:
            marks = (marks.tobytes() for marks in each.sketch)
            connection.execute("INSERT OR IGNORE INTO data VALUES (?, ?, ?, ?)", (each.fingerprint, each.path, *marks))
        for id_ in dict.fromkeys(each.run.id for each in entries):
            if not connection.execute("SELECT 1 FROM entries WHERE id = ?", (id_,)).fetchall():
                trials = enumerate(each.model_dump_json() for each in entries if each.run.id == id_)
                connection.executemany("INSERT INTO entries VALUES (?, ?, ?)", [(id_, *trial) for trial in trials])
            readings = [(id_, each.fingerprint, each.path) for each in data]
            connection.executemany("INSERT OR IGNORE INTO readings VALUES (?, ?, ?)", readings)
        return _entries(connection, data)


def _entries(connection: sqlite3.Connection, data: Sequence[DataSet] | None) -> list[Entry]:
    sources = connection.execute("SELECT * FROM data")
    stored = (DataSet(fingerprint, path, _sketch(*marks)) for fingerprint, path, *marks in sources)
    alike = {(each.fingerprint, each.path) for each in stored if data is None or any(map(each.resembles, data))}
    ids = {id_ for id_, *key in connection.execute("SELECT * FROM readings") if tuple(key) in alike}
    rows = connection.execute("SELECT id, entry FROM entries ORDER BY rowid")
    return [Entry.model_validate_json(entry) for id_, entry in rows if id_ in ids]


def _sketch(telling: bytes, texts: bytes) -> Sketch:
    return Sketch(np.frombuffer(telling, MARK), np.frombuffer(texts, MARK))


def _create(path: Path) -> None:
    """The folder appears with a whole ledger in it, so a folder without one has lost it."""
    if path.parent.exists():
        return
    try:
        path.parent.parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=path.parent.parent))
        try:
            (draft / path.name).touch(mode=PRIVATE_FILE)
            with closing(sqlite3.connect(draft / path.name)) as connection:
                connection.executescript(_SCHEMA)
            sync_folder(draft)
            draft.rename(path.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        sync_folder(path.parent.parent)
    except OSError as error:
        if not path.exists():  # Otherwise another run was first.
            raise FedmetaError(
                f"cannot create {path}, the ledger of the runs on your data: {error.strerror}; set XDG_STATE_HOME to "
                "a folder that can be written to and that lasts"
            ) from error


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """Before the first entry, an empty ledger in memory."""
    path = ledger_path()
    exists = path.parent.exists()
    if exists and not path.is_file():
        raise _unusable(path, "is missing")
    try:
        with closing(sqlite3.connect(path if exists else ":memory:", timeout=_LONGEST_WAIT_SECONDS)) as connection:
            if not exists:
                connection.executescript(_SCHEMA)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"the ledger {path} has format {version}, which needs a newer fedmeta")
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok" or version != FORMAT_VERSION:
                raise _unusable(path, f"is damaged ({'it holds no ledger' if verdict == 'ok' else verdict})")
            yield connection
    except InputError:
        raise
    except (sqlite3.DatabaseError, ValueError) as error:
        if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorname != "SQLITE_ERROR":
            raise FedmetaError(f"cannot use {path}, the ledger of the runs on your data: {error}") from None
        raise _unusable(path, f"is damaged ({str(error).splitlines()[0]})") from None


def _unusable(path: Path, state: str) -> InputError:
    return InputError(
        f"the ledger {path} {state}, so what earlier runs have spent of your data is unknown; restore it from a backup"
    )
