"""A folder with one text file or one subfolder a client."""

from collections.abc import Iterator
from pathlib import Path

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.delimited import names_the_columns
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.lines import read_lines
from fedmeta.data.readers.sources import Source, SourceFile, plain_name
from fedmeta.errors import InputError


def read_text_files(source: Source, layout: Layout) -> Iterator[Batch]:
    layout.refuse_columns("a text file")
    for table, where in in_batches(_rows(source, layout), ("client", "record", "text"), f"{source.path}, file"):
        yield Batch(table if layout.client else table.drop("client"), where)


def text_record_unit(source: Source, layout: Layout) -> str:
    kinds = {_is_one_record(file, source, layout) for file in source.files}
    if len(kinds) > 1:
        return "one file of a subfolder, or one line of any other file"
    return "one file" if True in kinds else "one line"


def _is_one_record(file: SourceFile, source: Source, layout: Layout) -> bool:
    """A file in a client's own folder is one record. In a client's only file, each line is one."""
    return len(file.parts) > 1 if layout.client else not source.is_one_file


def _rows(source: Source, layout: Layout) -> Iterator[Row]:
    for number, (file, name) in enumerate(zip(source.files, source.names, strict=True), 1):
        client = name.partition("/")[0] if len(file.parts) > 1 else plain_name(Path(name)).stem
        lines = [line.rstrip("\r\n") for line in read_lines(file.path, layout.encoding) if line.strip()]
        if layout.client and lines and names_the_columns(lines[0], layout):
            raise InputError(f"{source.path} holds text files and a table ({name}); choose one kind with a glob")
        if _is_one_record(file, source, layout):
            yield from ((number, (client, str(number), line)) for line in lines or [""])
        else:
            yield from ((number, (client, f"{number}:{index}", line)) for index, line in enumerate(lines))
