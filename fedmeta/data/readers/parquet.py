"""Parquet, a batch at a time. A folder named `column=value` adds that column, as in a partitioned data set."""

from collections.abc import Iterator
from urllib.parse import unquote

import polars as pl

from fedmeta.data.readers.batches import Batch
from fedmeta.data.readers.json_values import as_text
from fedmeta.data.readers.layout import PERSON, Layout, key_of
from fedmeta.data.readers.sources import SourceFile
from fedmeta.errors import InputError

_ROWS = 50_000
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(file: SourceFile, layout: Layout) -> Iterator[Batch]:
    try:
        rows = pl.scan_parquet(file.path.absolute(), glob=False, hive_partitioning=False)
        rows = rows.with_columns(_partitions(file, rows.collect_schema().names()))
        schema = rows.collect_schema()
        found = layout.find(schema.names(), str(file.path))
        for role, column in list(found.items()):
            if role == "next" and schema[column] != pl.String:
                del found[role]
            elif role == "label" and schema[column] == pl.List:
                rows = rows.with_columns(pl.nth(schema.names().index(column)).cast(pl.List(pl.String)).list.join(";"))
            elif schema[column].is_nested() and not role.startswith(PERSON):
                raise InputError(f"{file.path}: {key_of(role)} holds {schema[column]}; it must be text")
        chosen = rows.select(pl.nth(schema.names().index(column)).alias(role) for role, column in found.items())
        for table in chosen.with_row_index("at", 1).collect_batches(chunk_size=_ROWS):
            columns = [_plain(table[role], file) for role in found]
            yield Batch(table.with_columns(columns), f"{file.path}, row")
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot read {file.path} as Parquet: {str(error).splitlines()[0]}") from error


def _partitions(file: SourceFile, present: list[str]) -> Iterator[pl.Expr]:
    for column, equals, value in (folder.partition("=") for folder in file.parts[:-1]):
        if equals and column not in present:
            yield pl.lit(None if value == _NO_PARTITION else unquote(value), pl.String).alias(column)


def _plain(values: pl.Series, file: SourceFile) -> pl.Series:
    """Text, apart from times that have a type of their own."""
    if values.name == "time" and (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return values
    if values.dtype.is_float():
        distinct = values.drop_nans().drop_nulls().unique()
        try:
            spelt = [as_text(value, values.name) for value in distinct]
        except ValueError as error:
            raise InputError(f"{file.path}: {error}") from None
        return values.replace_strict(distinct, pl.Series(spelt, dtype=pl.String), default=None)
    if values.name.startswith(PERSON) and (values.dtype.is_nested() or values.dtype.is_temporal()):
        return values.hash().cast(pl.String).zip_with(values.is_not_null(), pl.Series([None], dtype=pl.String))
    if values.dtype == pl.Binary and (values.name in ("client", "record") or values.name.startswith(PERSON)):
        return values.bin.encode("hex")
    return values.cast(pl.String)
