"""The columns that a task reads in a site's file, or in the coordinator's evaluation file."""

from dataclasses import asdict, replace

from fedmeta.data.readers.layout import LabelledLayout, Layout
from fedmeta.tasks.settings import TaskSettings


def layout_for(task: TaskSettings, of_text: Layout, label_column: str | None, pair_column: str | None) -> Layout:
    if task.labels is None:
        return of_text
    return LabelledLayout(
        **asdict(replace(of_text, sliding_windows=False)),
        label=label_column or LabelledLayout.label,
        labels=task.labels,
        multiple=bool(task.multiple),
        pair=pair_column,
    )
