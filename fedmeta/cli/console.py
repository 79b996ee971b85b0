"""Where the commands print, and in what form."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Names from users' files must print as they are, never as markup or emoji codes.
console = Console(markup=False, emoji=False, highlight=False)


def warn(warning: str) -> None:
    console.print(f"Warning: {warning}", style="yellow")


def show_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(f"\n{title}", style="bold")
    console.print(table)


def show_verdict(verdict: str, remarks: Iterable[str] = ()) -> None:
    console.print(f"\n{plain(verdict)}", style="bold")
    for remark in remarks:
        console.print(plain(remark))


def printable(text: str) -> str:
    """With control characters spelt out, since a terminal would obey them."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def plain(text: str) -> str:
    """Not every terminal has the sign."""
    return text.replace("±", "+-")
