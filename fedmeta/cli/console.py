"""Where the commands print."""

from rich.console import Console

# Names from users' files must print as they are, never as markup or emoji codes.
console = Console(markup=False, emoji=False, highlight=False)


def warn(warning: str) -> None:
    console.print(f"Warning: {warning}", style="yellow")
