"""Every client's tokens in one memory-mapped file.

The file holds 32-bit numbers (for each part of the table: its tokens, its rows' lengths, its records' numbers of
rows), an Arrow index of where each client's share of these lies, notes in JSON, the places of those two with the
format's version, and a SHA-256 of all that.
"""

import hashlib
import io
import json
import mmap
import struct
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import IO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedmeta.data.readers.findings import Findings
from fedmeta.data.readers.table import Table, count_rows
from fedmeta.data.records import Records, offsets_of
from fedmeta.data.text.encoding import Encoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import cut_windows

VERSION = 1
_TRAILER = struct.Struct("<QQQ")
_CHECKSUM_BYTES = 32
_NUMBER = np.dtype("<i4")
_SPANS = ("tokens", "rows", "records")
_CLIENTS_AT_ONCE = 256


class DamagedStoreError(Exception):
    """The file is not what `write_store` wrote, or is of another version."""


class TokenStore:
    def __init__(self, file: IO[bytes], *, name: str, window: int) -> None:
        """Checks the whole file once, without keeping it in memory. The file may be closed afterwards."""
        trailer_start = _verified_length(file) - _TRAILER.size
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        index_start, notes_start, version = _TRAILER.unpack_from(content, trailer_start)
        if version != VERSION:
            raise DamagedStoreError
        notes = json.loads(content[notes_start:trailer_start])
        self.name, self._window = name, window
        self.record_unit: str = notes["record_unit"]
        self.findings = Findings(**notes["findings"])
        self.vocabulary = Vocabulary.from_json(notes["tokenizer"])
        self._numbers = np.frombuffer(content, _NUMBER, index_start // _NUMBER.itemsize)
        index = pl.read_ipc_stream(content[index_start:notes_start])
        self._places = {client: place for place, client in enumerate(index["client"].to_list())}
        self._starts = index.select(f"{span}_start" for span in _SPANS).to_numpy()
        self._counts = index.select(_SPANS).to_numpy()
        self._unknown = index["unknown"].to_numpy()

    def roster(self, min_records: int) -> list[str]:
        is_large = (self._counts[:, -1] >= min_records).tolist()
        return [client for client, kept in zip(self._places, is_large, strict=True) if kept]

    def size(self, client: str) -> int:
        return int(self._counts[self._places[client], -1])

    def count_tokens(self, clients: Sequence[str]) -> tuple[int, int]:
        """All their tokens, and the unknown ones."""
        places = [self._places[client] for client in clients]
        return int(self._counts[places, 0].sum()), int(self._unknown[places].sum())

    def records(self, client: str) -> Records:
        return self._cut([client])

    def records_of(self, clients: Sequence[str]) -> Records:
        """One client's after another's."""
        starts = range(0, len(clients), _CLIENTS_AT_ONCE)
        return Records.concatenate([self._cut(clients[start : start + _CLIENTS_AT_ONCE]) for start in starts])

    def _cut(self, clients: Sequence[str]) -> Records:
        spans = zip(*(self._spans(self._places[client]) for client in clients), strict=True)
        tokens, row_lengths, rows_per_record = map(np.concatenate, spans)
        return cut_windows(tokens, row_lengths, rows_per_record, window=self._window, start_id=self.vocabulary.start_id)

    def _spans(self, place: int) -> Iterator[NDArray[np.int32]]:
        for start, count in zip(self._starts[place].tolist(), self._counts[place].tolist(), strict=True):
            yield self._numbers[start : start + count]


def write_store(file: IO[bytes], table: Table, vocabulary: Vocabulary) -> None:
    checksum = hashlib.sha256()

    def write(content: bytes | memoryview) -> int:
        start = file.tell()
        checksum.update(content)
        file.write(content)
        return start

    encoder, index = Encoder(vocabulary), []
    for part in table.parts():
        tokens, row_lengths = encoder.encode(part["text"])
        clients = part["client"].rle().struct.unnest()
        rows_per_record = count_rows(part)
        row_bounds = offsets_of(clients["len"].to_numpy())
        token_bounds = offsets_of(row_lengths)[row_bounds]
        record_bounds = np.searchsorted(offsets_of(rows_per_record), row_bounds)
        unknown = np.searchsorted(np.flatnonzero(tokens == vocabulary.unknown_id), token_bounds)
        entries = {"client": clients["value"], "unknown": np.diff(unknown)}
        blocks = (tokens, token_bounds), (row_lengths, row_bounds), (rows_per_record, record_bounds)
        for span, (numbers, bounds) in zip(_SPANS, blocks, strict=True):
            start = write(numbers.astype(_NUMBER, copy=False).data) // _NUMBER.itemsize
            entries |= {f"{span}_start": start + bounds[:-1], span: np.diff(bounds)}
        index.append(pl.DataFrame(entries))
    index_start = write(pl.concat(index).write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getbuffer())
    notes = {"record_unit": table.record_unit, "findings": asdict(table.findings), "tokenizer": vocabulary.to_json()}
    notes_start = write(json.dumps(notes).encode())
    write(_TRAILER.pack(index_start, notes_start, VERSION))
    file.write(checksum.digest())
    file.flush()


def _verified_length(file: IO[bytes]) -> int:
    """The number of bytes before the checksum."""
    length = file.seek(0, io.SEEK_END) - _CHECKSUM_BYTES
    file.seek(0)
    checksum = hashlib.sha256()
    for done in range(0, length, 1 << 20):
        checksum.update(file.read(min(1 << 20, length - done)))
    if length < _TRAILER.size or file.read() != checksum.digest():
        raise DamagedStoreError
    return length
