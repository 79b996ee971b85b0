"""A classifier's confusion matrices as tables of a bounded size, for the terminal and the page alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmeta.report.stored import Entry
from fedmeta.tasks.scoreboard import is_classification, scoreboard

_MOMENTS = {"meta": "before", "personalized": "after"}


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


class Confusion(NamedTuple):
    reading: str
    tables: list[Table]


def confusion_of(summary: Entry, most_labels: int, room: int) -> Confusion | None:
    """Of the commonest labels. Columns are numbered where their labels would take more characters than `room`."""
    if not is_classification(summary):
        return None
    # A model that has diverged has no score, and its answers mean nothing.
    scored = scoreboard(summary).scored(summary)
    stored = {moment: summary["confusion"].get(name) for name, moment in _MOMENTS.items() if name in scored}
    if not (matrices := {moment: np.array(each) for moment, each in stored.items() if each}):
        return None
    labels, multiple, first = summary["labels"], summary["multiple"], next(iter(matrices.values()))
    texts = (first[:, 1] if multiple else first).sum(1)
    shown = sorted(np.argsort(-texts, kind="stable")[:most_labels].tolist())
    if multiple:
        reading = "For each label, the texts by whether they have it, and by the answer before and after personalizing."
        tables = [_of_one_label(labels[at], {key: each[at] for key, each in matrices.items()}) for at in shown]
    else:
        reading = "A row counts the texts of one true label, by the label that they were given."
        tables = [
            _of_all(f"{key.capitalize()} personalizing", each, labels, shown, room) for key, each in matrices.items()
        ]
    if len(shown) < len(labels):
        reading += f" These are the commonest {len(shown)} of {len(labels):,} labels. summary.json has them all."
    return Confusion(reading, tables)


def _of_one_label(label: str, matrices: dict[str, NDArray[Any]]) -> Table:
    headings = [f"{answer} {moment}" for moment in matrices for answer in ("no", "yes")]
    counts = np.hstack(list(matrices.values()))
    return Table(label, ["truth", *headings], _rows(("no", "yes"), counts))


def _of_all(title: str, matrix: NDArray[Any], labels: Sequence[str], shown: list[int], room: int) -> Table:
    names, counts = [labels[place] for place in shown], matrix[shown][:, shown]
    headings = list(names)
    if sum(len(name) + 3 for name in names) > room:
        headings = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{number}: {name}" for number, name in zip(headings, names, strict=True)]
    if len(shown) < len(labels):
        headings.append("any other")
        counts = np.column_stack([counts, matrix[shown].sum(1) - counts.sum(1)])
    return Table(title, ["true label", *headings], _rows(names, counts))


def _rows(names: Sequence[str], counts: NDArray[Any]) -> list[list[str]]:
    return [[name, *map("{:,}".format, row)] for name, row in zip(names, counts.tolist(), strict=True)]
