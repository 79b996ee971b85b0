"""Tells a table that was saved as `.txt` from plain text."""

from collections.abc import Iterator
from dataclasses import replace

from fedmeta.data.readers.delimited import has_even_fields, has_header
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.sources import Source, is_readme


def with_text_tables(source: Source, layout: Layout, *, text_only: bool) -> Source:
    """The source with its text files as tables, if the first one is a table.

    With `text_only`, the layout may have been meant for another file, and any text will do.
    """
    files = [file for file in source.files if source.is_one_file or not is_readme(file.path)]
    if not source.is_text or not files:
        return source
    first = files[0].path
    if not layout.header:
        is_table = not text_only or has_even_fields(first, layout)
    elif has_header(first, layout):
        is_table = True
    else:
        # Read as a table, it is refused for the column that it lacks.
        needs_columns = layout.record is not None or layout.time is not None
        is_table = source.is_one_file and (needs_columns or (bool(layout.client) and has_even_fields(first, layout)))
    return replace(source, files=tuple(replace(file, format="tsv") for file in files)) if is_table else source


def doubts_about_text(source: Source, layout: Layout) -> Iterator[str]:
    """Warnings for what is read as plain text, and may be meant as a table."""
    if not source.is_text:
        return
    advice = (
        "If it is a table, name its columns in data.client_column and data.text_column, or set data.header = false."
    )
    if layout.client and source.is_one_file:
        yield f"{source.name} is read as the plain text of one client, a record a line. {advice}"
    elif has_even_fields(source.files[0].path, layout):
        yield f"{source.names[0]} has fields like a table, and is read as plain text with all of them. {advice}"
