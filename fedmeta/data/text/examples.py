"""Encodes labelled texts. An example is its label's code, and then `window` token ids, with padding at the end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tokenizers import Tokenizer

from fedmeta.data.readers.labels import NO_LABEL
from fedmeta.data.readers.table import count_rows
from fedmeta.data.records import Records, offsets_of
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import PADDING

_ROWS_AT_ONCE = 4096
_LARGEST_SMALL_CODE = 2**31 - 1


class ExampleEncoder:
    """A longer text is cut at its end. A token of a pair's second segment has the vocabulary's size added."""

    def __init__(self, vocabulary: Vocabulary, window: int) -> None:
        self._vocabulary, self._window, self._marking = vocabulary, window, None
        if vocabulary.has_own_marks:
            self._marking = Tokenizer.from_str(vocabulary.to_json())
            self._marking.enable_truncation(window)
            self._marking.encode_special_tokens = True

    def tokens(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> NDArray[np.int32]:
        tokens = np.full((len(texts), self._window), PADDING, np.int32)
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            for row, ids in zip(tokens[span], self._ids(texts[span], pairs and pairs[span]), strict=True):
                row[: len(ids)] = ids
        return tokens

    def records(self, rows: pl.DataFrame) -> Records:
        """Of one client. A row with no text or no label gives no example, and its record keeps its place."""
        has_text, bounds = rows["text"].str.strip_chars() != "", offsets_of(count_rows(rows))
        kept = rows.filter(is_kept := has_text & (rows["label"] != NO_LABEL))
        tokens = self.tokens(kept["text"].to_list(), kept["pair"].to_list() if "pair" in kept.columns else None)
        filled = np.diff(offsets_of(has_text.to_numpy())[bounds]) > 0
        return Records(with_codes(kept["label"].to_numpy(), tokens), offsets_of(is_kept.to_numpy())[bounds], filled)

    def _ids(self, texts: Sequence[str], pairs: Sequence[str] | None) -> list[list[int]]:
        vocabulary, window = self._vocabulary, self._window
        if self._marking is not None:
            encodings = self._marking.encode_batch_fast(list(zip(texts, pairs, strict=True) if pairs else texts))
            return [
                [token + vocabulary.size * bool(kind) for token, kind in zip(each.ids, each.type_ids, strict=True)]
                for each in encodings
            ]
        firsts = [[vocabulary.start_id, *ids] for ids in vocabulary.encode(texts)]
        seconds = [[vocabulary.start_id, *ids] for ids in vocabulary.encode(pairs)] if pairs else [[]] * len(texts)
        return [
            (first[: max(window // 2, window - len(second))] + second)[:window]
            for first, second in zip(firsts, seconds, strict=True)
        ]


def with_codes(codes: NDArray[np.integer], tokens: NDArray[np.integer]) -> NDArray[Any]:
    kind = np.int32 if codes.max(initial=0) <= _LARGEST_SMALL_CODE else np.int64
    return np.concatenate([codes[:, None], tokens], 1, dtype=kind, casting="same_kind")
