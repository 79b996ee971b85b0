"""Tables that wait on disk, so that a source may be larger than memory."""

import io
from collections.abc import Iterable, Iterator
from typing import IO

import polars as pl

PART_BYTES = 64 << 20
_BYTES_PER_ROW = 48
_BUCKETS = 256

Handle = tuple[int, int]


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, table: pl.DataFrame) -> Handle:
        # The oldest level copies a table's own strings out of the buffers that it shares with others.
        content = table.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getbuffer()
        start = self._file.seek(0, io.SEEK_END)
        self._file.write(content)
        return start, len(content)

    def get(self, handle: Handle) -> pl.DataFrame:
        start, length = handle
        self._file.seek(start)
        return pl.read_ipc_stream(self._file.read(length))

    def grouped(self, tables: Iterable[pl.DataFrame], by: str) -> Iterator[pl.DataFrame]:
        """The same rows in parts of about `PART_BYTES`. Rows that share `by` are in one part, in their order."""
        buckets: list[list[Handle]] = [[] for _ in range(_BUCKETS)]
        for index, table in enumerate(gathered := _gathered(tables)):
            if index == 0 and _size(table) < PART_BYTES:
                # The source has ended, and only its last checks are left.
                yield _joined([table, *gathered])
                return
            bucketed = table.with_columns(bucket=(pl.col(by).hash() % _BUCKETS).cast(pl.UInt8))
            for (bucket,), rows in bucketed.partition_by("bucket", as_dict=True, include_key=False).items():
                buckets[bucket].append(self.put(rows))
        yield from _gathered(_joined([self.get(handle) for handle in bucket]) for bucket in buckets if bucket)


def _gathered(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += _size(table)
        if size >= PART_BYTES:
            yield _joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(tables: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tables, how="diagonal", rechunk=True)


def _size(table: pl.DataFrame) -> int:
    texts = (column for column in table if column.dtype == pl.String)
    return sum(int(column.str.len_bytes().cast(pl.Int64).sum()) for column in texts) + _BYTES_PER_ROW * len(table)
