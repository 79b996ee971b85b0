"""`fedmeta deploy`."""

import typer

from fedmeta.cli.deploy import coordinator, demo, site, upgrade

app = typer.Typer(help="Set up and operate a real federation.", no_args_is_help=True)
app.add_typer(coordinator.app)
app.add_typer(site.app)
app.add_typer(upgrade.app)
app.add_typer(demo.app, name="demo", hidden=True)
