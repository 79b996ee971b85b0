"""The records of clients that are all held in memory."""

from collections.abc import Sequence

from fedmeta.data.readers.table import Table
from fedmeta.data.records import Records


class MemoryStore:
    def __init__(self, table: Table) -> None:
        self.name, self.record_unit, self.findings = table.name, table.record_unit, table.findings
        self._by_client: dict[str, Records] = {}

    def roster(self, min_records: int) -> list[str]:
        return [client for client, records in self._by_client.items() if len(records) >= min_records]

    def size(self, client: str) -> int:
        return len(self._by_client[client])

    def records(self, client: str) -> Records:
        return self._by_client[client]

    def records_of(self, clients: Sequence[str]) -> Records:
        return Records.concatenate(list(map(self.records, clients)))
