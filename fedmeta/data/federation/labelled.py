"""The rows of a user's file as labelled examples, in memory."""

from collections.abc import Iterator

import polars as pl

from fedmeta.data.federation.in_memory import MemoryStore
from fedmeta.data.readers.labels import NO_LABEL
from fedmeta.data.readers.table import Table
from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import PADDING
from fedmeta.errors import InputError

_HIGH_SHARE_OF_CUT_TEXTS = 0.2


class LabelledStore(MemoryStore):
    def __init__(self, table: Table, vocabulary: Vocabulary, window: int) -> None:
        super().__init__(table)
        self.vocabulary, encoder = vocabulary, ExampleEncoder(vocabulary, window)
        unlabelled = 0
        for part in table.parts():
            unlabelled += len(part.filter(pl.col("text").str.strip_chars() != "", pl.col("label") == NO_LABEL))
            self._by_client |= {rows["client"][0]: encoder.records(rows) for rows in part.partition_by("client")}
        if not (examples := sum(len(each.windows) for each in self._by_client.values())):
            raise InputError(f"no row of {self.name} has both a text and a label")
        self.findings.warnings.extend(self._warnings(examples, unlabelled, window))

    def _warnings(self, examples: int, unlabelled: int, window: int) -> Iterator[str]:
        if unlabelled:
            yield f"{unlabelled:,} of the rows of {self.name} have no label, and are neither trained on nor scored."
        full = sum(int((each.windows[:, -1] != PADDING).sum()) for each in self._by_client.values())
        if full > _HIGH_SHARE_OF_CUT_TEXTS * examples:
            yield f"{full / examples:.0%} of the texts fill data.window, {window} tokens, and are read no further."
