"""What the demo federation does in place of its operators. Each step may run again after a restart."""

import json
import shutil
from pathlib import Path

from fedmeta.data.generated.corpus import GeneratedCorpus
from fedmeta.deploy.coordinator.setup import create_coordinator
from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder
from fedmeta.deploy.site.setup import SiteChoices, write_policy
from fedmeta.privacy.lifetime import Bound
from fedmeta.scenario.loading import load_scenario

_LIFETIME_BUDGET = Bound(16.0, 1e-5)


def prepare_coordinator(path: Path, scenario: Path, address: str, public: Path) -> None:
    folder = CoordinatorFolder(path)
    if not folder.identity.exists():
        create_coordinator(path, address, "demo", load_scenario(scenario), evaluation=None)
    shutil.copytree(folder.study("demo").invitation, public, copy_function=shutil.copyfile, dirs_exist_ok=True)


def prepare_site(path: Path, scenario: Path, hospital: str, public: Path) -> None:
    """Only a site without a policy is new. One that has lost its ledger stays stopped."""
    folder, notes = SiteFolder(path), path / "notes.jsonl"
    if not folder.policy.exists():
        write_notes(notes, scenario, hospital)
        write_policy(public, folder, SiteChoices(notes, _LIFETIME_BUDGET, record_column="patient"))


def open_to_the_host(run: Path) -> None:
    """The host's user is not the container's. Nothing here is private, since the hospitals are generated."""
    for path in run.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o777 if path.is_dir() else 0o644)


def write_notes(path: Path, scenario: Path, hospital: str) -> None:
    """The patients that this hospital has in a simulation of the scenario."""
    texts = GeneratedCorpus(load_scenario(scenario).data).texts([hospital])
    patients = (patient for patient, notes in enumerate(texts.rows_per_record) for _ in range(notes))
    rows = ({"patient": patient, "text": note} for patient, note in zip(patients, texts.rows, strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
