"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

HERE = Path()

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
