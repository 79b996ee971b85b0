"""One client's own files, as a site reads them."""

import io
from collections.abc import Callable
from pathlib import Path

from fedmeta.data.checks.refusals import record_checks, refuse_objections
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source
from fedmeta.data.readers.spool import Spool
from fedmeta.data.readers.table import Table, count_rows
from fedmeta.data.records import Records
from fedmeta.data.text.encoding import Encoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import cut_windows


def read_records(
    path: str | Path,
    layout: Layout,
    vocabulary: Vocabulary,
    window: int,
    *,
    warn: Callable[[str], object] | None = None,
) -> Records:
    """The records in a file, a folder or a glob of any supported format. Nothing is written to disk.

    `layout` names the columns, as in `Layout(text="note", record="patient")`, and no client column. Errors and
    warnings can quote private ids: they are for the data's owner alone.

    With `warn` the files are private, and are refused where a person would be in several records. Without it they
    are public text, which has no one to protect.
    """
    if layout.client is not None:
        raise ValueError("these are one client's records, so the layout names no client column")
    source = find_source(path, "data.source")
    rows = SourceRows(source, layout)
    table = Table(rows, Spool(io.BytesIO()), checks=record_checks(rows) if warn else ())
    if warn:
        refuse_objections(table.findings, source.name)
        for warning in (*source.warnings(), *table.findings.warnings):
            warn(warning)
    (part,) = table.parts()
    tokens, row_lengths = Encoder(vocabulary).encode(part["text"])
    return cut_windows(tokens, row_lengths, count_rows(part), window=window, start_id=vocabulary.start_id)
