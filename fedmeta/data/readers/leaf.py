"""LEAF's JSON: `user_data[user].x` holds a user's samples. `users` and `num_samples` can be wrong, and are not read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedmeta.data.readers.batches import Batch, Row, in_batches
from fedmeta.data.readers.json_values import as_text
from fedmeta.data.readers.layout import Layout
from fedmeta.errors import InputError

_SENT140_FIELDS = 5
_MARKERS = {"<BOS>", "<EOS>", "<PAD>"}


def is_leaf(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("user_data"), dict) and "users" in document


def read_leaf(document: dict[str, Any], path: Path, layout: Layout) -> Iterator[Batch]:
    layout.refuse_columns("a LEAF file")
    for table, where in in_batches(_rows(document["user_data"], path), ("client", "text", "next"), f"{path}, user"):
        yield Batch(table if layout.client else table.drop("client"), where)


def _rows(user_data: dict[str, Any], path: Path) -> Iterator[Row]:
    for number, (user, data) in enumerate(user_data.items(), 1):
        samples = data.get("x") if isinstance(data, dict) else None
        if not isinstance(samples, list):
            raise InputError(f"{path}: the user {user!r} has no list `x`")
        labels = data.get("y")
        if not isinstance(labels, list) or len(labels) != len(samples):
            labels = [None] * len(samples)
        for sample, label in zip(samples, labels, strict=True):
            if (text := _text(sample)) is None:
                raise InputError(f"{path}: `x` of the user {user!r} holds a sample that is not text")
            yield number, (as_text(user, "client"), as_text(text, "text"), as_text(label, "next"))


def _text(sample: object) -> str | None:
    """A string, a tweet of Sent140 (id, date, query, user, text), or a comment of Reddit (lists of tokens)."""
    if isinstance(sample, str) or sample is None:
        return sample or ""
    if not isinstance(sample, list):
        return None
    if len(sample) == _SENT140_FIELDS and str(sample[0]).isdigit() and isinstance(sample[-1], str):
        return sample[-1]
    tokens = [token for part in sample for token in (part if isinstance(part, list) else [part])]
    if not all(isinstance(token, str) for token in tokens):
        return None
    return " ".join(token for token in tokens if token not in _MARKERS)
