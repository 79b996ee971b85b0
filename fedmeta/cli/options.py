"""Arguments that several commands take, and the slips that they invite."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedmeta.errors import InputError

HERE = Path()
STARTER = Path("scenario.toml")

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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from fedmeta.scenario.loading import parse_assignments

    return parse_assignments(assignments or [])


def scenario_file(path: Path | None) -> Path | None:
    """The SCENARIO argument, refused with advice if it is a folder or a table."""
    from fedmeta.data.readers.sources import format_of

    if path is None:
        if STARTER.is_file():
            print(f"Note: {STARTER} is not read unless you name it. The defaults apply.", file=sys.stderr)
    elif path.is_dir():
        inside = sorted(path.glob("*.toml"))
        advice = f"did you mean {inside[0]}?" if inside else "`fedmeta init` writes one"
        raise InputError(f"{path} is a folder, and a scenario is a TOML file; {advice}")
    elif format_of(path) not in (None, "text"):  # Notepad saves scenario.toml.txt.
        raise InputError(f"{path} is not a scenario. `fedmeta init` writes one; name your data there, as data.source")
    return path


def scenario_and_out(scenario: Path | None, out: Path | None, *, resume: bool) -> tuple[Path | None, Path | None]:
    """`--resume DIR` is short for `--resume --out DIR`."""
    if resume and scenario is None:
        return None, out
    if resume and out is None and scenario is not None and not scenario.is_file():
        return None, scenario
    return scenario_file(scenario), out
