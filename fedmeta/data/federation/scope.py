"""Record ids that recur across clients: `data.record_scope`."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from fedmeta.data.readers.ids import plain_ids
from fedmeta.data.readers.layout import PERSON, fold
from fedmeta.data.readers.spool import Handle
from fedmeta.data.readers.table import Table
from fedmeta.data.settings import DataSettings


def record_unit(settings: DataSettings, unscoped: str) -> str:
    """What one record is, in plain words."""
    if settings.record_column is None or settings.record_scope is None:
        return unscoped
    if settings.record_scope == "client":
        return f"all rows of one client that share {settings.record_column!r}"
    return f"one person: all rows that share {settings.record_column!r}, kept at {_at_most(settings)}"


def object_to_recurring_ids(table: Table, column: str) -> None:
    if recurrence := _recurrence(_recurring(table), column):
        table.findings.objections.append(
            f'{recurrence} Say what that means. Set data.record_scope = "client" if each client numbers '
            'its own records, so that these are different people. Set data.record_scope = "federation" if a value is '
            "one person everywhere, with data.max_clients_per_record, the most clients to keep a person at."
        )


def object_to_unnamed_people(table: Table) -> None:
    """For a layout without a record column: a person may have one row at each of many clients."""
    for role in sorted(table.person_columns):
        column = role.removeprefix(PERSON)
        if fold(column).startswith("record"):  # A row's number within its client, as a rule.
            continue
        places = (_places(part, role) for part in table.parts() if role in part.columns)
        if recurrence := _recurrence(_at_several(places, table), column):
            table.findings.objections.append(
                f'{recurrence} Set data.record_column = "{column}" and data.record_scope. If one row is what you mean '
                "to protect, set data.each_row_is_a_record = true."
            )


def bound_clients_per_record(
    table: Table, settings: DataSettings, public: Collection[str], *, blanks_first: bool
) -> None:
    """Blanks each person at all but `max_clients_per_record` clients, and at public ones if they are at a private one.

    Which of a person's records stay depends on that person's clients alone.
    """
    blanks: dict[int, list[Handle]] = defaultdict(list)
    is_public = pl.col("client").is_in(pl.Series(list(public), dtype=pl.String).implode())
    exposed = surplus = 0
    for places in _recurring(table):
        places = places.with_columns(is_exposed=is_public & (~is_public).any().over("person"))
        at_public = places.filter("is_exposed")
        beyond = _beyond(places.filter(~pl.col("is_exposed")), settings.max_clients_per_record or 1)
        exposed, surplus = exposed + len(at_public), surplus + len(beyond)
        for (part,), records in pl.concat([at_public, beyond]).partition_by("part", as_dict=True).items():
            blanks[part].append(table.spool.put(records.select("record")))
    if not blanks:
        return
    for part, handles in blanks.items():
        table.blank(part, pl.concat(map(table.spool.get, handles))["record"], first=blanks_first)
    findings = table.findings
    findings.blanked_records = exposed + surplus
    findings.changes.append(f"kept at {_at_most(settings)}{', blanks first' if blanks_first else ''}")
    if surplus:
        findings.warnings.append(
            f"Each person is kept at {_at_most(settings)} (data.max_clients_per_record), so the text of {surplus:,} "
            f"of the {table.count_records():,} records is left out."
        )
    if exposed:
        findings.warnings.append(
            f"The text of {exposed:,} of the public clients' records is left out, since those people are also at a "
            "private client."
        )


def _at_most(settings: DataSettings) -> str:
    most = settings.max_clients_per_record
    return "one client only" if most == 1 else f"no more than {most:,} clients"


def _recurring(table: Table) -> Iterator[pl.DataFrame]:
    places = (
        part.select("client", "person", "record", "record_id", part=index).unique("record", keep="first")
        for index, part in enumerate(table.parts())
    )
    return _at_several(places, table)


def _places(part: pl.DataFrame, role: str) -> pl.DataFrame:
    named = part.select("client", record_id=pl.col(role).str.strip_chars()).filter(pl.col("record_id") != "")
    return named.with_columns(person=plain_ids(named["record_id"])).unique(["client", "person"], keep="first")


def _at_several(places: Iterable[pl.DataFrame], table: Table) -> Iterator[pl.DataFrame]:
    """Of a row for each client of each person, those of the people at several. A person's rows come together."""
    return (people.filter(pl.col("person").is_duplicated()) for people in table.spool.grouped(places, by="person"))


def _recurrence(recurring: Iterable[pl.DataFrame], column: str) -> str | None:
    values, commonest = 0, (0, "")
    for places in recurring:
        counts = places.group_by("person").agg(pl.len(), pl.min("record_id"))
        values += len(counts)
        commonest = max([commonest, *counts.select("len", "record_id").top_k(1, by=["len", "record_id"]).rows()])
    if not values:
        return None
    return (
        f"Values of {column!r} recur across clients: {values:,} of them, such as {commonest[1][:60]!r} at "
        f"{commonest[0]:,} clients."
    )


def _beyond(places: pl.DataFrame, most: int) -> pl.DataFrame:
    places = places.filter(pl.len().over("person") > most)
    # Not polars' hash, which may change between its versions.
    lots = [hashlib.sha256(json.dumps(pair).encode()).digest() for pair in places.select("person", "client").rows()]
    drawn = places.with_columns(lot=pl.Series(lots, dtype=pl.Binary)).sort("lot").drop("lot")
    return drawn.filter(pl.int_range(pl.len()).over("person") >= most)
