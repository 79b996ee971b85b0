"""`fedmeta.predict`: a trained classifier's labels for new rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.errors import InputError
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.model_file import Factory, model_file, read_model, vocabulary_for
from fedmeta.runs.new_rows import NewRow, NewRows, read_new_rows
from fedmeta.runs.stored_base import BasePlace
from fedmeta.tasks.classification.task import ClassificationTask
from fedmeta.tasks.next_word.task import NextWordTask

_ROWS_AT_ONCE, _VALUES_AT_ONCE = 32, 1 << 24


@dataclass(frozen=True)
class Prediction:
    file: str | None
    """The row's file, if a folder or a glob was given."""
    row: int
    """From 1: its line in a file of lines, its row in a sheet or a Parquet file, or its place in a list."""
    text: str
    pair: str | None
    labels: tuple[str, ...]
    """The likeliest label or, with `task.multiple`, each that is likelier than not. Empty for a row with no text."""
    chances: dict[str, float]
    """By label. Empty for a row with no text."""

    @property
    def label(self) -> str | None:
        """`labels` as a file to train on has them, with `;` between several. None for a row with no text."""
        return ";".join(self.labels) if self.chances else None


class Predictor:
    """Loads a classifier once, to label any number of rows. `path`, `factory` and `base` are those of `load_model`."""

    def __init__(
        self, path: str | os.PathLike[str], *, factory: Factory | None = None, base: BasePlace | None = None
    ) -> None:
        task, module = read_model(path, factory, base)
        if isinstance(task, NextWordTask):
            raise InputError(f"{path} holds a next-word model, which has no labels; use `fedmeta suggest`")
        if not isinstance(task, ClassificationTask):
            raise InputError(f"{path} holds the model of a {task.kind} task; load it by fedmeta.load_model")
        self._task, self._module, self._folder = task, module.eval(), RunFolder(model_file(path).parent)
        self._encoder = ExampleEncoder(vocabulary_for(task, self._folder.tokenizer), task.window)
        self.labels: tuple[str, ...] = task.labels
        self.pairs: bool = task.pairs
        """Whether a row is a pair of texts."""

    def predict(self, rows: NewRows, *, overrides: Mapping[str, Any] | None = None) -> Iterator[Prediction]:
        """As `fedmeta.predict`, but rows are read as their predictions are taken, so a file may have any size."""
        unread = read_new_rows(rows, self._folder, overrides or {}, pairs=self.pairs)
        count = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // self._task.values_per_window()))
        while piece := list(islice(unread, count)):
            logits = iter(self._logits([row for row in piece if row.text.strip()]))
            for row in piece:
                yield self._prediction(row, next(logits)) if row.text.strip() else Prediction(*row, (), {})

    @torch.no_grad()
    def _logits(self, rows: Sequence[NewRow]) -> Tensor:
        if not rows:
            return torch.empty(0)
        pairs = [row.pair or "" for row in rows] if self.pairs else None
        tokens = torch.from_numpy(self._encoder.tokens([row.text for row in rows], pairs))
        logits = self._task.logits(self._module, tokens)
        if not logits.isfinite().all():
            raise InputError("the model has diverged: its chances are not finite")
        return logits

    def _prediction(self, row: NewRow, logits: Tensor) -> Prediction:
        places = (logits > 0).nonzero().flatten().tolist() if self._task.multiple else [int(logits.argmax())]
        chances = dict(zip(self.labels, self._task.chances(logits).tolist(), strict=True))
        return Prediction(*row, tuple(self.labels[place] for place in places), chances)


def predict(
    path: str | os.PathLike[str],
    rows: NewRows,
    *,
    factory: Factory | None = None,
    base: BasePlace | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[Prediction]:
    """A classifier's prediction for each row, in their order. It writes nothing.

    `path`, `factory` and `base` are those of `load_model`. `rows` is a list of texts or of pairs, or else the path of a
    file. That is read by the folder's `scenario.toml`, or else by the defaults, which `overrides` changes by dotted
    keys such as `data.text_column`. For several calls or a large file, keep a `Predictor`.
    """
    return list(Predictor(path, factory=factory, base=base).predict(rows, overrides=overrides))
