"""The steps of the demo in docker-compose.yml. Each works in its container's own folder, and may run again."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import fedmeta
from fedmeta.cli.deploy.coordinator import Address, connected, show_rounds
from fedmeta.cli.deploy.site import ReadyFile, SuperNode, serve
from fedmeta.cli.options import HERE
from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder
from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.privacy.lifetime import Bound

_LIFETIME_BUDGET = Bound(16.0, 1e-5)
_POLL_SECONDS = 0.5

app = typer.Typer(help="The steps of the demo in docker-compose.yml.")

Public = Annotated[Path, typer.Option(help="The folder through which the invitation and the public keys travel.")]
Peers = Annotated[Path, typer.Option(help="The folder, closed to the coordinator, where hospitals swap masking keys.")]
Secret = Annotated[Path, typer.Option(help="The file that a hospital's SuperNode and runner share.")]


@app.command()
def coordinator(scenario: Path, address: str, public: Public) -> None:
    """Create the coordinator at its first start."""
    from fedmeta.deploy.coordinator.setup import create_coordinator

    folder = CoordinatorFolder(HERE)
    if not folder.identity.exists():
        create_coordinator(HERE, address, "demo", fedmeta.load_scenario(scenario), evaluation=None)
    shutil.copytree(folder.study("demo").invitation, public, copy_function=shutil.copyfile, dirs_exist_ok=True)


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
    peers: Peers,
    supernode: SuperNode,
    secret_file: Secret,
    ready_file: ReadyFile = None,
) -> None:
    """Generate a hospital's patients, masking key, policy and ledger at its first start, and serve."""
    from fedmeta.deploy.site.setup import SiteChoices, write_policy

    folder, notes = SiteFolder(HERE), HERE / "notes.jsonl"
    if not folder.policy.exists():  # Only such a site is new. One that has lost its ledger stays stopped.
        _write_notes(notes, scenario, hospital)
        keys = _swap_keys(folder, hospital, peers, fedmeta.load_scenario(scenario).server.cohort)
        write_policy(public, folder, SiteChoices(notes, _LIFETIME_BUDGET, record_column="patient", peers=keys))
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
    # The host's user is not the container's. Nothing here is private, since the hospitals are generated.
    for path in out.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o777 if path.is_dir() else 0o644)


def _swap_keys(folder: SiteFolder, hospital: str, peers: Path, hospitals: int) -> dict[str, str]:
    from fedmeta.deploy.masking_keys import ensure_masking_secret, masking_key

    ensure_masking_secret(folder)
    write_atomically(peers / f"{hospital}.key", masking_key(folder))
    print(f"Waiting for the masking keys of all {hospitals} hospitals.", flush=True)
    while len(files := sorted(peers.glob("*.key"))) < hospitals:
        time.sleep(_POLL_SECONDS)
    return {file.stem: file.read_text() for file in files}


def _write_notes(path: Path, scenario: Path, hospital: str) -> None:
    """The patients that this hospital has in a simulation of the scenario."""
    from fedmeta.data.generated.corpus import GeneratedCorpus

    texts = GeneratedCorpus(fedmeta.load_scenario(scenario).data).texts([hospital])
    patients = (patient for patient, notes in enumerate(texts.rows_per_record) for _ in range(notes))
    rows = ({"patient": patient, "text": note} for patient, note in zip(patients, texts.rows, strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
