"""The rows of a user's file as labelled examples, in memory."""

import polars as pl

from fedmeta.data.federation.in_memory import MemoryStore
from fedmeta.data.readers.labels import NO_LABEL
from fedmeta.data.readers.table import Table
from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError


class LabelledStore(MemoryStore):
    def __init__(self, table: Table, vocabulary: Vocabulary, window: int) -> None:
        super().__init__(table)
        self.vocabulary, encoder = vocabulary, ExampleEncoder(vocabulary, window)
        are_halves = False
        for part in table.parts():
            are_halves |= _has_half_an_example(part)
            self._by_client |= {rows["client"][0]: encoder.records(rows) for rows in part.partition_by("client")}
        if not any(len(each.windows) for each in self._by_client.values()):
            raise InputError(f"no row of {self.name} has both a text and a label")
        if are_halves:
            self.findings.warnings.append(
                f"Some rows of {self.name} lack their text or their label, and are neither trained on nor scored."
            )


def _has_half_an_example(rows: pl.DataFrame) -> bool:
    return bool(((rows["text"].str.strip_chars() == "") != (rows["label"] == NO_LABEL)).any())
