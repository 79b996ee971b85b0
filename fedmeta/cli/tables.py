"""The tables that close a run."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from fedmeta.cli.console import console
from fedmeta.privacy.guarantees import Guarantees
from fedmeta.report import wording
from fedmeta.report.scoreboard import SCORE_TITLES, scoreboard
from fedmeta.report.verdict import judge

if TYPE_CHECKING:
    from fedmeta.runs.execution import RunResult

_MISHAPS = {
    "dropped_out": "dropped out",
    "redone": "redone after a worker died",
    "lost": "lost with a worker and left without budget for a redo",
}


def show_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(f"\n{title}", style="bold")
    console.print(table)


def show_guarantees(guarantees: Guarantees, record: str) -> None:
    show_table("Privacy", ("guarantee", "epsilon", "delta", "meaning"), wording.guarantee_rows(guarantees, record))
    console.print("", *wording.limits(guarantees), sep="\n")


def show_run(result: "RunResult") -> None:
    summary = result.metrics
    console.print(wording.describe_progress(summary), soft_wrap=True)
    if missed := [f"{summary[key]:,} {words}" for key, words in _MISHAPS.items() if summary[key]]:
        console.print(f"Updates: {', '.join(missed)}.", soft_wrap=True)
    board = scoreboard(summary)
    if rows := [(SCORE_TITLES[name], *board.cells(summary, name)) for name in board.scored(summary)]:
        words = f", {summary['scored_words']:,} words" if summary["scored_words"] else ""
        title = f"{board.title} on {summary['data']} ({summary['scored']}{words})"
        show_table(title, ("model", *board.headings), rows)
        console.print(f"\n{judge(summary, result.guarantees)}".replace("±", "+-"), style="bold")
    show_guarantees(result.guarantees, summary["record"])
    console.print(f"\nThe model and its report are in {result.folder}", soft_wrap=True)
