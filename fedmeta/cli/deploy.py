"""`fedmeta deploy`."""

import typer

app = typer.Typer(help="Set up and operate a real federation.", no_args_is_help=True)
