"""Where the commands print."""

from rich.console import Console

# Names from users' files must print as they are, never as markup or emoji codes.
console = Console(markup=False, emoji=False, highlight=False)


def warn(warning: str) -> None:
    console.print(f"Warning: {warning}", style="yellow")


def printable(text: str) -> str:
    """With control characters spelt out, since a terminal would obey them."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
