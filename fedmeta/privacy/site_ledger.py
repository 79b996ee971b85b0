"""A site's own record of the studies that it has accepted and of each participation. Nothing is ever refunded."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from fedmeta.errors import InputError
from fedmeta.files import PRIVATE_FILE
from fedmeta.privacy.lifetime import SITE_GUARANTEES, Basis, Bound, Bounds, RefusalError, require_within

FORMAT_VERSION = 2
_BUSY_SECONDS = 60
# A private vocabulary is charged as the round before the first, and is no participation.
_ROUND_OF_WORDS = 0

_SCHEMA = """
BEGIN;
PRAGMA user_version = 1;
CREATE TABLE studies (  -- with the whole budget, reserved at acceptance; an infinite epsilon is no bound
    name TEXT PRIMARY KEY,
    plan_hash TEXT NOT NULL,
    plan TEXT NOT NULL,
    nominal_records INTEGER NOT NULL,
    participations INTEGER NOT NULL,
    task_global_epsilon REAL NOT NULL,
    task_global_delta REAL NOT NULL,
    local_epsilon REAL NOT NULL,
    local_delta REAL NOT NULL,
    accepted TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE charges (
    study TEXT NOT NULL,
    round INTEGER NOT NULL,
    charged TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (study, round)
);
CREATE TABLE seal (digest TEXT NOT NULL);  -- of the other tables: SQLite does not notice a changed value
INSERT INTO seal VALUES ('');
"""
# Added with the first reservation that rests on an assumption, which an earlier fedmeta would overlook.
_VERSION_2 = ("CREATE TABLE bases (study TEXT PRIMARY KEY, basis TEXT NOT NULL)", "PRAGMA user_version = 2")


class Study(NamedTuple):
    name: str
    plan_hash: str
    plan: str
    nominal_records: int
    participations: int
    reserved: Bounds
    basis: Basis = "alone"


class SiteLedger:
    """Each call opens the file anew, checks it and holds its write lock, so that several runners can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, path: Path) -> Self:
        path.touch(PRIVATE_FILE, exist_ok=False)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(_SCHEMA)
            connection.execute("UPDATE seal SET digest = ?", (_digest(connection),))
        return cls(path)

    def verify(self) -> None:
        """Raises `InputError` if the ledger is missing or damaged."""
        with self._transaction():
            pass

    def studies(self) -> dict[str, Study]:
        with self._transaction() as connection:
            return _studies(connection)

    def rounds(self, study: str) -> list[int]:
        """One for each participation that was charged."""
        with self._transaction() as connection:
            return _rounds(connection, study)

    def reserve(self, study: Study, caps: Bounds, most_studies: int, counted: Callable[[Study], Study]) -> None:
        """Accept a study whole or not at all. Accepting it again costs nothing.

        `counted` says what an earlier study takes of the caps. Its own row never changes.
        """
        with self._transaction() as connection:
            studies = _studies(connection)
            require_room({name: counted(each) for name, each in studies.items()}, study, caps, most_studies)
            if study.name not in studies:
                figures = (figure for guarantee in SITE_GUARANTEES for figure in study.reserved[guarantee])
                row = (study.name, study.plan_hash, study.plan, study.nominal_records, study.participations, *figures)
                connection.execute("INSERT INTO studies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, CURRENT_TIMESTAMP)", row)
                if study.basis != "alone":
                    for statement in () if _has_bases(connection) else _VERSION_2:
                        connection.execute(statement)
                    connection.execute("INSERT INTO bases VALUES (?, ?)", (study.name, study.basis))

    def charge(self, study: str, round_: int) -> int:
        """Charge one participation of an accepted study, and return its number. It is on disk when this returns."""
        with self._transaction() as connection:
            allowed, rounds = _studies(connection)[study].participations, _rounds(connection, study)
            if round_ in rounds:
                raise RefusalError(f"round {round_} of the study {study!r} has been answered before")
            if len(rounds) >= allowed:
                raise RefusalError(f"all {allowed} participations of the study {study!r} are used")
            connection.execute("INSERT INTO charges (study, round) VALUES (?, ?)", (study, round_))
            return len(rounds) + 1

    def charge_words(self, study: str) -> None:
        """Charge the one draw of an accepted study's private vocabulary. It is on disk when this returns."""
        with self._transaction() as connection:
            if _has_charged_words(connection, study):
                raise RefusalError(f"the words for the study {study!r} have been chosen before, and that list is lost")
            connection.execute("INSERT INTO charges (study, round) VALUES (?, ?)", (study, _ROUND_OF_WORDS))

    def has_charged_words(self, study: str) -> bool:
        with self._transaction() as connection:
            return _has_charged_words(connection, study)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self.path.is_file():
            raise self._unusable("is missing")
        try:
            address = f"{self.path.absolute().as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as connection, connection:
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE")
                self._check(connection)
                yield connection
                if connection.total_changes:
                    connection.execute("UPDATE seal SET digest = ?", (_digest(connection),))
        except sqlite3.DatabaseError as error:
            raise self._unusable(f"is damaged or cannot be written ({error})") from None

    def _check(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"the ledger {self.path} has format {version}, which needs a newer fedmeta")
        (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise self._unusable(f"is damaged ({verdict})")
        if connection.execute("SELECT digest FROM seal").fetchall() != [(_digest(connection),)]:
            raise self._unusable("is damaged (its rows do not match their checksum)")

    def _unusable(self, cause: str) -> InputError:
        return InputError(f"the ledger {self.path} {cause}, so what this site has spent is unknown")


def require_room(accepted: dict[str, Study], study: Study, caps: Bounds, most_studies: int) -> None:
    """Raises `RefusalError` unless the study is one of those accepted, or fits beside them."""
    known = accepted.get(study.name, study)
    if (known.plan_hash, known.nominal_records) != (study.plan_hash, study.nominal_records):
        raise RefusalError(f"the study {study.name!r} was accepted with the plan {known.plan_hash}, which is fixed")
    studies = accepted | {study.name: known}
    if len(studies) > most_studies:
        raise RefusalError(f"that would make {len(studies)} studies, and limits.studies is {most_studies}")
    require_within((each.reserved for each in studies.values()), caps, "the lifetime budget")


def _studies(connection: sqlite3.Connection) -> dict[str, Study]:
    bases, studies = dict(connection.execute("SELECT * FROM bases")) if _has_bases(connection) else {}, {}
    for name, plan_hash, plan, size, allowed, *rest in connection.execute("SELECT * FROM studies ORDER BY rowid"):
        reserved: Bounds = {"task_global": Bound(*rest[:2]), "local": Bound(*rest[2:4])}
        studies[name] = Study(name, plan_hash, plan, size, allowed, reserved, bases.get(name, "alone"))
    return studies


def _has_bases(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] >= 2)


def _rounds(connection: sqlite3.Connection, study: str) -> list[int]:
    rows = connection.execute("SELECT round FROM charges WHERE study = ? AND round != ?", (study, _ROUND_OF_WORDS))
    return [round_ for (round_,) in rows]


def _has_charged_words(connection: sqlite3.Connection, study: str) -> bool:
    charge = "SELECT 1 FROM charges WHERE study = ? AND round = ?"
    return bool(connection.execute(charge, (study, _ROUND_OF_WORDS)).fetchall())


def _digest(connection: sqlite3.Connection) -> str:
    names = ("studies", "charges", "bases") if _has_bases(connection) else ("studies", "charges")
    tables = [connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall() for table in names]
    return hashlib.sha256(ascii(tables).encode()).hexdigest()
