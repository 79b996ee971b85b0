"""The `fedmeta` command. Each command imports what it needs, so that `--help` answers at once."""

import sqlite3
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import fedmeta
from fedmeta.errors import FedmetaError, InputError

app = typer.Typer(
    help="Private federated meta-learning on text.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # It would print local variables, which hold private text.
)

ScenarioArgument = Annotated[
    Path | None, typer.Argument(help="A scenario file. Left out: 2,000 generated phones.", show_default=False)
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. An empty value removes it. Repeatable."),
]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="A new or empty folder. Left out: one under runs/."),
]


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from fedmeta.scenario.loading import parse_assignments

    return parse_assignments(assignments or [])


@app.command()
def run(
    scenario: ScenarioArgument = None,
    assignments: SetOption = None,
    out: OutOption = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
) -> None:
    """Simulate a federation, and report its accuracy and its privacy."""
    from fedmeta.cli.progress import showing_progress
    from fedmeta.cli.tables import show_run

    with showing_progress() as observer:
        result = fedmeta.run(scenario, overrides=_overrides(assignments), out=out, resume=resume, observer=observer)
    show_run(result)


@app.command()
def init(file: Annotated[Path, typer.Argument(help="The file to create.")] = Path("scenario.toml")) -> None:
    """Write a commented scenario to start from."""
    try:
        with file.open("xb") as created:
            created.write(files("fedmeta.cli").joinpath("starter.toml").read_bytes())
    except OSError as error:
        raise InputError(f"cannot create {file}: {error.strerror}") from None
    print(f"Wrote {file}. Edit it, then: fedmeta run {file}")


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")]) -> None:
    """Rebuild a run's report.html."""
    print(f"Wrote {fedmeta.write_report(folder)}")


def main() -> None:
    try:
        app()
    except (FedmetaError, OSError, sqlite3.OperationalError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
