"""The clients of a generated federation. Each one's size and randomness come from `data.seed` and its id alone."""

import hashlib
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from fedmeta.data.settings import DataSettings

_FEWEST_RECORDS = 10
_LOG_SIZE = NormalDist(sigma=0.6)


@dataclass(frozen=True)
class GeneratedRoster:
    client_noun: str
    clients: int
    records: int | tuple[int, ...] | None
    median_records: int
    seed: int

    @classmethod
    def of(cls, settings: DataSettings, client_noun: str, *, default_clients: int, median_records: int) -> Self:
        listed = len(settings.records) if isinstance(settings.records, tuple) else None
        clients = listed or settings.clients or default_clients
        return cls(client_noun, clients, settings.records, median_records, settings.seed or 0)

    def with_at_least(self, min_records: int) -> list[str]:
        clients = [f"{self.client_noun}-{index}" for index in range(self.clients)]
        if min_records <= np.min(self.records or _FEWEST_RECORDS):
            return clients
        return [client for client in clients if self.size(client) >= min_records]

    def size(self, client: str) -> int:
        if isinstance(self.records, tuple):
            return self.records[int(client.rpartition("-")[2])]
        if self.records is not None:
            return self.records
        quantile = (self.entropy(client) % 2**32 + 0.5) / 2**32
        size = self.median_records * math.exp(_LOG_SIZE.inv_cdf(quantile))
        return max(_FEWEST_RECORDS, round(size))

    def entropy(self, client: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{client}".encode()).digest()[:16])
