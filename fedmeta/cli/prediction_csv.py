"""Writes predictions as CSV, and only once every row has been read and labelled."""

import csv
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from fedmeta.errors import InputError
from fedmeta.files import PRIVATE_FILE
from fedmeta.report.spreadsheets import as_cell
from fedmeta.runs.prediction import Prediction, Predictor


def require_new(out: Path) -> None:
    if os.path.lexists(out):
        raise InputError(f"{out} exists already; --out takes a new file")
    if not out.parent.is_dir():
        raise InputError(f"cannot create {out}: there is no folder {out.parent}")
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"cannot create {out}: you may not write to the folder {out.parent}")


def write_predictions(predictor: Predictor, predictions: Iterable[Prediction], out: Path | None) -> None:
    """To standard output if there is no `out`."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=out and out.parent) as draft:
        csv.writer(draft).writerows(map(as_cell, cells) for cells in _table(predictor, predictions))
        draft.seek(0)
        if out is None:
            shutil.copyfileobj(draft, sys.stdout)
        else:
            _create(out, draft)


def _table(predictor: Predictor, predictions: Iterable[Prediction]) -> Iterator[list[object]]:
    columns: list[str] = []
    for each in predictions:
        if not columns:
            unused = {"file": each.file is None, "pair": not predictor.pairs}
            columns = [name for name in ("file", "row", "text", "pair", "label") if not unused.get(name)]
            yield [*columns, *(f"chance_{label}" for label in predictor.labels)]
        chances = (f"{each.chances[label]:.6f}" if each.chances else "" for label in predictor.labels)
        yield [*(getattr(each, name) for name in columns), *chances]
    if not columns:
        raise InputError("the file is empty: it holds no row")


def _create(out: Path, draft: IO[str]) -> None:
    try:
        descriptor = os.open(out, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE)
    except OSError as error:
        raise InputError(f"cannot create {out}: {error.strerror}") from None
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(draft, file)
    except BaseException:
        out.unlink()
        raise
