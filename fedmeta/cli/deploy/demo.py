"""The steps of the demo in docker-compose.yml. Each works in its container's own folder."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedmeta.cli.deploy.coordinator import Address, connected, show_rounds
from fedmeta.cli.deploy.site import ReadyFile, SuperNode, serve
from fedmeta.cli.options import HERE
from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder
from fedmeta.errors import InputError

app = typer.Typer(help="The steps of the demo in docker-compose.yml.")

Public = Annotated[Path, typer.Option(help="The folder through which the invitation and the public keys travel.")]
Secret = Annotated[Path, typer.Option(help="The file that a hospital's SuperNode and runner share.")]


@app.command()
def coordinator(scenario: Path, address: str, public: Public) -> None:
    """Create the coordinator at its first start."""
    from fedmeta.deploy.demo import prepare_coordinator

    prepare_coordinator(HERE, scenario, address, public)


@app.command()
def key(hospital: str, public: Public, secret_file: Secret) -> None:
    """Make a hospital's key and its runner's secret at its first start."""
    from fedmeta.deploy.keys import ensure_runner_secret, write_site_keys

    folder = SiteFolder(HERE)
    if not folder.public_key.exists():
        write_site_keys(folder)
    ensure_runner_secret(secret_file)
    shutil.copyfile(folder.public_key, public / f"{hospital}.pub")


@app.command()
def register(public: Public, superlink: Address) -> None:
    """Register every hospital."""
    with connected(HERE, superlink) as operator:
        for key_file in public.glob("*.pub"):
            operator.register(key_file.stem, key_file)


@app.command()
def site(
    scenario: Path,
    hospital: str,
    public: Public,
    supernode: SuperNode,
    secret_file: Secret,
    ready_file: ReadyFile = None,
) -> None:
    """Generate a hospital's patients, policy and ledger at its first start, and serve."""
    from fedmeta.deploy.demo import prepare_site

    prepare_site(HERE, scenario, hospital, public)
    serve(HERE, supernode, ready_file, secret_file)


@app.command()
def run(out: Path, superlink: Address) -> None:
    """Start or resume the study, and follow it to its end."""
    study = CoordinatorFolder(HERE).existing_study(None)
    study.run = out
    with connected(HERE, superlink) as operator:
        if operator.has_begun(study):
            with suppress(InputError):  # The run is alive, and only this watcher was restarted.
                operator.resume(study)
        else:
            operator.stop(study)
            operator.start(study)
        show_rounds(operator, study)
    from fedmeta.deploy.demo import open_to_the_host

    open_to_the_host(out)
