"""Every client's tokens in one memory-mapped file.

In an Arrow file, 80 million tokens cost polars 326 MB to hold or over 1 ms for each slice. A map needs neither.

The file holds a SHA-256 of the rest, 32-bit numbers (for each part of the table: its tokens, its rows' lengths, its
records' numbers of rows), an Arrow index of where each client's share of these lies, notes in JSON, and the places of
those two with the format's version.
"""

import hashlib
import json
import mmap
import struct
from collections.abc import Sequence
from dataclasses import asdict
from io import BufferedIOBase
from typing import IO, cast

import numpy as np
import polars as pl

from fedmeta.data.readers.findings import Findings
from fedmeta.data.readers.table import Table, count_rows
from fedmeta.data.records import Records, offsets_of
from fedmeta.data.text.encoding import Encoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import cut_windows

VERSION = 2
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
        file.seek(0)
        if file.read(_CHECKSUM_BYTES) != _checksum(file):
            raise DamagedStoreError
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        trailer_start = len(content) - _TRAILER.size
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
        places = [self._places[client] for client in clients]
        starts, counts = self._starts[places].T.tolist(), self._counts[places].T.tolist()
        tokens, row_lengths, rows_per_record = (
            np.concatenate([self._numbers[start : start + count] for start, count in zip(*span, strict=True)])
            for span in zip(starts, counts, strict=True)
        )
        return cut_windows(tokens, row_lengths, rows_per_record, window=self._window, start_id=self.vocabulary.start_id)


def write_store(file: IO[bytes], table: Table, vocabulary: Vocabulary) -> None:
    def write(content: bytes | memoryview) -> int:
        start = file.tell()
        file.write(content)
        return start

    write(bytes(_CHECKSUM_BYTES))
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
    checksum = _checksum(file)
    file.seek(0)
    file.write(checksum)
    file.flush()


def _checksum(file: IO[bytes]) -> bytes:
    file.seek(_CHECKSUM_BYTES)
    return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").digest()
