"""Tokenises columns of text. The tokenizer takes microseconds a word, so it sees each distinct word only once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedmeta.data.text.vocabulary import Vocabulary

# The tokenizer's output takes about a hundred bytes a token, so it gets less at once than polars does.
_BYTES_FOR_POLARS, _BYTES_FOR_TOKENIZER = 16 << 20, 1 << 20
_BYTES_PER_ROW = 16
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1_000_000, 32


class Encoded(NamedTuple):
    tokens: NDArray[np.int32]
    row_lengths: NDArray[np.int32]


class Encoder:
    """Gives the ids of `Vocabulary.encode`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._remembered: dict[str, list[int]] = {}

    def encode(self, texts: pl.Series) -> Encoded:
        if self._vocabulary.splits_at_spaces:
            chunks = [self._by_piece(chunk) for chunk in _chunks(texts, _BYTES_FOR_POLARS)]
        else:
            chunks = [_flat(self._vocabulary.encode(chunk.to_list())) for chunk in _chunks(texts, _BYTES_FOR_TOKENIZER)]
        return Encoded(*map(np.concatenate, zip(*chunks, strict=True)))

    def _by_piece(self, texts: pl.Series) -> Encoded:
        rows = texts.str.split(" ")
        pieces = rows.explode()
        distinct = pieces.unique()
        table = _flat(self._look_up(distinct))
        which = pieces.replace_strict(distinct, pl.int_range(len(distinct), eager=True)).to_numpy()
        lengths = table.row_lengths[which]
        ends = np.cumsum(lengths)
        tokens = table.tokens[np.repeat(np.cumsum(table.row_lengths)[which] - ends, lengths) + np.arange(ends[-1])]
        row_ends = ends[np.cumsum(rows.list.len().to_numpy(), dtype=np.int64) - 1]
        return Encoded(tokens, np.diff(row_ends, prepend=0).astype(np.int32))

    def _look_up(self, distinct: pl.Series) -> list[list[int]]:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        pieces, known = distinct.to_list(), self._remembered
        new: dict[str, list[int]] = {}
        for chunk in _chunks(distinct.filter(np.array([piece not in known for piece in pieces])), _BYTES_FOR_TOKENIZER):
            new.update(zip(unseen := chunk.to_list(), self._vocabulary.encode(unseen), strict=True))
        known.update((piece, ids) for piece, ids in new.items() if len(piece) <= _LONGEST_REMEMBERED)
        return [new[piece] if piece in new else known[piece] for piece in pieces]


def build_vocabulary(columns: Iterable[pl.Series], size: int) -> Vocabulary:
    """What `Vocabulary.build` gives for the same rows."""
    counts: Counter[str] = Counter()
    for column in columns:
        for chunk in _chunks(column, _BYTES_FOR_POLARS):
            counts.update(dict(chunk.str.split(" ").explode().value_counts().iter_rows()))
    return Vocabulary.from_counts(counts, size)


def _flat(rows: Sequence[list[int]]) -> Encoded:
    return Encoded(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int32))


def _chunks(texts: pl.Series, size: int) -> Iterator[pl.Series]:
    """Runs of rows with about so many bytes. None is empty."""
    labels = np.cumsum(texts.str.len_bytes().to_numpy() + _BYTES_PER_ROW, dtype=np.int64) // size
    starts = np.flatnonzero(np.diff(labels, prepend=-1)).tolist()
    return (texts[start:stop] for start, stop in pairwise([*starts, len(texts)]))
