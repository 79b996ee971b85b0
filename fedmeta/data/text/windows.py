"""Cuts rows of tokens into the windows that a language model reads."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmeta.data.records import Records, offsets_of
from fedmeta.data.text.vocabulary import Vocabulary

PADDING = -1
# The tokenizer's output takes about a hundred bytes a token, so only so many rows are held at once.
_ROWS_AT_ONCE = 4096


class Texts(NamedTuple):
    """Rows of text, with each record's rows together."""

    rows: list[str]
    rows_per_record: list[int]

    def by_record(self) -> list[list[str]]:
        return [self.rows[start:stop] for start, stop in pairwise(offsets_of(self.rows_per_record).tolist())]


def cut_windows(
    tokens: NDArray[np.integer],
    row_lengths: NDArray[np.integer],
    rows_per_record: Sequence[int] | NDArray[np.integer],
    *,
    window: int,
    start_id: int,
) -> Records:
    """Cut each row of the concatenated `tokens` into windows: one token of context, then `window` targets."""
    windows_per_row = -(-row_lengths // window)
    row_offsets = offsets_of(windows_per_row)
    is_worded = row_lengths > 0
    targets_per_window = np.full(row_offsets[-1], window)
    targets_per_window[row_offsets[1:][is_worded] - 1] = (row_lengths[is_worded] - 1) % window + 1

    windows = np.full((row_offsets[-1], window + 1), PADDING, dtype=np.int32)
    windows[:, 1:][np.arange(window) < targets_per_window[:, None]] = tokens
    windows[1:, 0] = windows[:-1, -1]
    windows[row_offsets[:-1][is_worded], 0] = start_id
    return Records(windows, row_offsets[offsets_of(rows_per_record)])


def tokenize(texts: Texts, vocabulary: Vocabulary, window: int) -> Records:
    tokens = [np.empty(0, dtype=np.int32)]
    row_lengths: list[int] = []
    for start in range(0, len(texts.rows), _ROWS_AT_ONCE):
        rows = vocabulary.encode(texts.rows[start : start + _ROWS_AT_ONCE])
        tokens.append(np.fromiter(chain.from_iterable(rows), dtype=np.int32))
        row_lengths.extend(map(len, rows))
    return cut_windows(
        np.concatenate(tokens),
        np.array(row_lengths, dtype=np.int64),
        texts.rows_per_record,
        window=window,
        start_id=vocabulary.start_id,
    )


def count_tokens(windows: NDArray[np.integer], vocabulary: Vocabulary) -> tuple[int, int]:
    """All their tokens, and the unknown ones."""
    targets = windows[:, 1:]
    return int((targets != PADDING).sum()), int((targets == vocabulary.unknown_id).sum())
