"""The command that a site and a coordinator share."""

from pathlib import Path
from typing import Annotated

import typer

from fedmeta.cli.options import HERE

app = typer.Typer()


@app.command(rich_help_panel="On both")
def upgrade(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A site or a coordinator.")] = HERE) -> None:
    """Bring a folder from an earlier fedmeta up to date. Its keys, policy, ledger and studies stay."""
    from fedmeta.deploy import upgrade

    kept = upgrade.upgrade(folder)
    print("The folder is up to date.")
    if kept is not None:
        print(f"Its compose file is new. If you had edited the old one, carry your changes over from {kept}.")
