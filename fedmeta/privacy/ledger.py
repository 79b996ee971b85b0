"""The record on disk of what each client has spent. Charges are made before dispatch and never undone."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from fedmeta.errors import FedmetaError, InputError
from fedmeta.files import PRIVATE_FILE
from fedmeta.privacy.budgets import Budgets, Spend
from fedmeta.privacy.event import Event
from fedmeta.privacy.settings import GUARANTEE_NAMES
from fedmeta.privacy.toeplitz import Turns

FORMAT_VERSION = 1
# With the events, these fix what a charge costs. A guarantee's other fields describe it or follow from these, and an
# epsilon's last digits may differ between machines.
_TERMS = ("delta", "budget", "basis", "neighbours")

_SCHEMA = f"""
BEGIN;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE plan (guarantees TEXT NOT NULL, participations INTEGER NOT NULL);
CREATE TABLE rounds (  -- with the most that any client has spent by then
    round INTEGER PRIMARY KEY,
    task_global_epsilon REAL,
    local_epsilon REAL,
    global_epsilon REAL
);
CREATE TABLE charges (  -- with what the client has spent by then
    round INTEGER NOT NULL,
    client TEXT NOT NULL,
    participation INTEGER NOT NULL,
    task_global_epsilon REAL,
    local_epsilon REAL,
    global_epsilon REAL,
    PRIMARY KEY (client, participation)
);
CREATE INDEX charges_by_round ON charges (round);  -- A client that was redone is in its round twice.
CREATE VIEW spending AS
    SELECT client, count(*) AS participations,
           max(task_global_epsilon) AS task_global_epsilon,
           max(local_epsilon) AS local_epsilon,
           CASE (SELECT json_extract(guarantees, '$.charges_everyone') FROM plan)
               WHEN 1 THEN (SELECT max(global_epsilon) FROM rounds)  -- chosen or not
               ELSE max(global_epsilon)
           END AS global_epsilon
    FROM charges GROUP BY client;
"""


class BudgetExceededError(FedmetaError):
    """A charge that the plan does not allow. Nothing was charged, and nothing may be sent."""


class ClientSpending(NamedTuple):
    client: str
    participations: int
    spend: Spend


class Ledger:
    def __init__(self, connection: sqlite3.Connection, budgets: Budgets) -> None:
        self._connection, self.budgets = connection, budgets
        connection.execute("PRAGMA synchronous = EXTRA")

    @classmethod
    def create(cls, path: Path | None, budgets: Budgets) -> Self:
        """Start a ledger in a new file. Without a path it lives in memory, for trials on invented data."""
        if path is not None:
            path.touch(PRIVATE_FILE, exist_ok=False)
        ledger = cls(sqlite3.connect(path or ":memory:"), budgets)
        with ledger._connection as connection:
            connection.executescript(_SCHEMA)
            connection.execute("INSERT INTO plan VALUES (?, ?)", _plan_row(budgets))
        return ledger

    @classmethod
    def reopen(cls, path: Path, budgets: Budgets) -> Self:
        """Go on with an existing ledger. One that is missing or damaged never starts afresh."""
        connection = _open_existing(path)
        if [_terms_in(*row) for row in connection.execute("SELECT * FROM plan")] != [_terms_in(*_plan_row(budgets))]:
            connection.close()
            raise InputError(f"the ledger {path} was kept for other budgets than this scenario's")
        return cls(connection, budgets)

    def close(self) -> None:
        self._connection.close()

    def charge(self, round_: int, cohort: Sequence[str]) -> None:
        """Charge the next round, whole or not at all. It is on disk when this returns."""
        budgets = self.budgets
        if len(set(cohort)) < len(cohort):
            raise BudgetExceededError(f"the cohort of round {round_} lists a client twice")
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            if round_ != self.rounds_charged() + 1 or round_ > budgets.rounds:
                raise BudgetExceededError(f"round {round_} is charged already, or not the next of {budgets.rounds}")
            if turns := budgets.turns:
                for client in cohort:
                    self._require_its_turn(round_, client, turns)
            unchosen = budgets.spend(next(iter(budgets.calibrations)), 0, round_)
            spends = [self._charge_client(round_, client) for client in cohort]
            earlier = self.highest_spend(round_ - 1) if round_ > 1 else unchosen
            self._note_highest(round_, unchosen, earlier, *spends)

    def charge_redo(self, round_: int, client: str) -> None:
        """Charge a client of the latest round a new participation, in place of one whose update was lost."""
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            member = connection.execute("SELECT 1 FROM charges WHERE round = ? AND client = ?", (round_, client))
            if not member.fetchall() or round_ != self.rounds_charged():
                raise BudgetExceededError(f"client {client!r} is not in round {round_}, or that round is over")
            self._note_highest(round_, self.highest_spend(round_), self._charge_client(round_, client))

    def _require_its_turn(self, round_: int, client: str, turns: Turns) -> None:
        earlier = "SELECT count(DISTINCT round), max(round) FROM charges WHERE client = ?"
        taken, latest = self._connection.execute(earlier, (client,)).fetchone()
        if taken >= turns.max_participations:
            raise BudgetExceededError(f"client {client!r} has used all {taken} of its turns")
        if taken and round_ - latest < turns.min_separation:
            raise BudgetExceededError(
                f"client {client!r} was in round {latest}, and must wait until round {latest + turns.min_separation}"
            )

    def _note_highest(self, round_: int, *spends: Spend) -> None:
        highest = (None if None in each else max(each) for each in zip(*spends, strict=True))
        self._connection.execute("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?)", (round_, *highest))

    def _charge_client(self, round_: int, client: str) -> Spend:
        latest = "SELECT coalesce(max(participation), 0) FROM charges WHERE client = ?"
        (used,) = self._connection.execute(latest, (client,)).fetchone()
        if used >= self.budgets.participations:
            raise BudgetExceededError(f"client {client!r} has used all {used} of its participations")
        spend = self.budgets.spend(client, used + 1, round_)
        self._connection.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?)", (round_, client, used + 1, *spend))
        return spend

    def rounds_charged(self) -> int:
        return int(self._connection.execute("SELECT coalesce(max(round), 0) FROM rounds").fetchone()[0])

    def require_rounds(self, rounds: int) -> None:
        """Refuse a ledger that has forgotten rounds which are known to have run."""
        if self.rounds_charged() < rounds:
            raise InputError(
                f"the ledger holds {self.rounds_charged()} rounds and {rounds} have run: it is an old copy"
            )

    def highest_spend(self, round_: int) -> Spend:
        """The most that any client had spent by the end of a charged round."""
        return Spend(*self._connection.execute("SELECT * FROM rounds WHERE round = ?", (round_,)).fetchone()[1:])

    def cohort_of(self, round_: int) -> list[str]:
        rows = self._connection.execute("SELECT client FROM charges WHERE round = ? ORDER BY rowid", (round_,))
        return list(dict.fromkeys(client for (client,) in rows))

    def charged_clients(self) -> Iterator[str]:
        """The client of each charge, in the order in which they were made."""
        return (client for (client,) in self._connection.execute("SELECT client FROM charges ORDER BY rowid"))

    def latest_rounds(self) -> Iterator[tuple[str, int]]:
        """Each client that was ever charged, with the last round that it was in."""
        return iter(self._connection.execute("SELECT client, max(round) FROM charges GROUP BY client"))


def read_spending(path: Path) -> list[ClientSpending]:
    """What each client that was ever charged has spent, biggest users first."""
    connection = _open_existing(path)
    rows = connection.execute("SELECT * FROM spending ORDER BY participations DESC, client").fetchall()
    connection.close()
    return [ClientSpending(client, participations, Spend(*spend)) for client, participations, *spend in rows]


def _plan_row(budgets: Budgets) -> tuple[str, int]:
    guarantees = budgets.guarantees()
    plan = {
        name: {term: getattr(each, term) for term in _TERMS} | {"events": list(map(_without_defaults, each.events))}
        for name, each in guarantees.items()
    }
    for name, each in guarantees.items():
        if each.vocabulary:
            plan[name]["vocabulary"] = each.vocabulary.model_dump(exclude={"epsilon", "passes"})
    facts = {"noise": guarantees.noise, "charges_everyone": budgets.cohorts is not None}
    return json.dumps(facts | plan), budgets.participations


def _without_defaults(event: Event) -> dict[str, Any]:
    """So that a field which `Event` gains leaves earlier ledgers valid."""
    values = asdict(event)
    return {each.name: values[each.name] for each in fields(event) if values[each.name] != each.default}


def _terms_in(guarantees: str, participations: int) -> list[Any] | None:
    """What two rows of the table `plan` must agree on. None for a row that is damaged."""
    try:
        plan = json.loads(guarantees)
        terms = [plan[name][term] for name in GUARANTEE_NAMES for term in (*_TERMS, "events")]
        return [plan["noise"], participations, *terms, *(plan[name].get("vocabulary") for name in GUARANTEE_NAMES)]
    except (ValueError, KeyError, TypeError):
        return None


def _open_existing(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise InputError(f"the ledger {path} is missing, so what the clients have spent is unknown")
    connection = sqlite3.connect(path)
    try:
        (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == FORMAT_VERSION:
            connection.execute("SELECT * FROM spending LIMIT 0")  # The view needs every table.
    except sqlite3.DatabaseError as error:
        verdict, version = str(error), 0
    if verdict == "ok" and version == FORMAT_VERSION:
        return connection
    connection.close()
    if version > FORMAT_VERSION:
        raise InputError(f"the ledger {path} has format {version}, which needs a newer fedmeta")
    cause = "it holds no ledger" if verdict == "ok" else verdict
    raise InputError(f"the ledger {path} is damaged ({cause}), so what the clients have spent is unknown")
