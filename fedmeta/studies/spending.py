"""`fedmeta spent`: the entries of the ledger that is kept for a user's data."""

from collections.abc import Mapping
from typing import Any

from fedmeta.data.settings import is_built_in
from fedmeta.errors import InputError
from fedmeta.privacy.guarantees import DataTotal, Published
from fedmeta.runs.lineage.data_ledger import Entry, ledger_path, read_entries
from fedmeta.runs.lineage.spending import Account, total_of, without_parts
from fedmeta.runs.tasks import reading_of
from fedmeta.scenario.loading import ScenarioSource, load_scenario


class Spending(Published):
    ledger: str
    entries: list[Entry]
    total: DataTotal | None
    """For the units of the latest entry. None where the entries are not those of one source."""


def spent(scenario: ScenarioSource = None, *, overrides: Mapping[str, Any] | None = None) -> Spending:
    """The runs that have read the scenario's data, or with no scenario all runs on users' data. It writes nothing."""
    if scenario is None and not overrides:
        return Spending(ledger=str(ledger_path()), entries=without_parts(read_entries()), total=None)
    data = reading_of(load_scenario(scenario, overrides))
    if is_built_in(data.source):
        raise InputError(f"data.source is {data.source!r}, which is built in and public, so no ledger is kept for it")
    entries = without_parts(Account([data]).entries)
    total = total_of(entries, entries[-1].run.units if entries else None)
    return Spending(ledger=str(ledger_path()), entries=entries, total=total)
