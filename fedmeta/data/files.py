"""One client's own files, as a site reads them."""

import io
from collections.abc import Callable
from pathlib import Path

from fedmeta.data.encoding import Encoder
from fedmeta.data.layout import Layout
from fedmeta.data.records import Records
from fedmeta.data.rows import SourceRows
from fedmeta.data.sources import find_source
from fedmeta.data.spool import Spool
from fedmeta.data.table import Table, count_rows
from fedmeta.data.vocabulary import Vocabulary
from fedmeta.data.windows import cut_windows


def read_records(
    path: str | Path,
    layout: Layout,
    vocabulary: Vocabulary,
    window: int,
    *,
    warn: Callable[[str], object] = lambda _: None,
) -> Records:
    """The records in a file, a folder or a glob of any supported format. Nothing is written to disk.

    `layout` names the columns, as in `Layout(text="note", record="patient")`, and no client column. Errors and
    warnings can quote private ids: they are for the data's owner alone.
    """
    if layout.client is not None:
        raise ValueError("these are one client's records, so the layout names no client column")
    source = find_source(path, "data.source")
    table = Table(SourceRows(source, layout), Spool(io.BytesIO()))
    for warning in (*source.warnings(), *table.warnings):
        warn(warning)
    (part,) = table.parts()
    tokens, row_lengths = Encoder(vocabulary).encode(part["text"])
    return cut_windows(tokens, row_lengths, count_rows(part), window=window, start_id=vocabulary.start_id)
