"""A folder with one text file or one subfolder a client."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedmeta.data.readers.batches import Batch, Row, in_tables
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.lines import read_lines
from fedmeta.data.readers.sources import Source, SourceFile, plain_name


def read_text_files(source: Source, layout: Layout) -> Iterator[Batch]:
    layout.refuse_columns("a text file")
    for table in in_tables(_rows(source, layout), ("client", "record", "text")):
        yield Batch(table if layout.client else table.drop("client"), f"{source.path}, file")


def text_record_unit(source: Source, layout: Layout) -> str:
    kinds = {_is_one_record(file, source, layout) for file in source.files}
    if len(kinds) > 1:
        return "one file of a subfolder, or one line of any other file"
    return "one file" if True in kinds else "one line"


def _is_one_record(file: SourceFile, source: Source, layout: Layout) -> bool:
    """A file in a client's own folder is one record. In a client's only file, each line is one."""
    return len(file.parts) > 1 if layout.client else not source.is_one_file


def _rows(source: Source, layout: Layout) -> Iterator[Row]:
    for number, file in enumerate(source.files, 1):
        name = file.parts[0] if len(file.parts) > 1 else plain_name(Path(file.parts[0])).stem
        client = os.fsencode(name).decode(errors="backslashreplace")
        lines = [line.rstrip("\r\n") for line in read_lines(file.path) if line.strip()]
        if _is_one_record(file, source, layout):
            yield from ((number, (client, str(number), line)) for line in lines or [""])
        else:
            yield from ((number, (client, f"{number}:{index}", line)) for index, line in enumerate(lines))
