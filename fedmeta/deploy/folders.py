"""Where a site and a coordinator keep their files."""

import json
from pathlib import Path

from fedmeta.errors import InputError
from fedmeta.files import PRIVATE_FOLDER
from fedmeta.protocol.names import checked_name


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy = path / "policy.toml"
        self.tokenizer = path / "tokenizer.json"
        self.invitation = path / "invitation.json"
        self.compose = path / "compose.yml"
        self.private_key = path / "keys" / "site"
        self.public_key = path / "keys" / "site.pub"
        self.authority = path / "keys" / "ca.crt"
        self.runner_secret = path / "keys" / "runner.secret"
        # Apart from the folder of keys, which the SuperNode mounts.
        self.masking_secret = path / "masking" / "secret"
        self.ledger = path / "ledger" / "ledger.sqlite"
        self.models = path / "models"

    def named_words(self, study: str) -> Path:
        """Beside the ledger, which has charged for them."""
        return self.ledger.with_name(f"words-{checked_name(study, 'study')}.json")


class CoordinatorFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = path / "coordinator.json"
        self.compose = path / "compose.yml"
        self.authority = path / "tls" / "ca.crt"
        self.certificate = path / "tls" / "server.pem"
        self.private_key = path / "tls" / "server.key"
        self.state = path / "state"
        self.sites = path / "sites"

    @property
    def address(self) -> str:
        return str(json.loads(self.identity.read_bytes())["address"])

    def require_coordinator(self) -> None:
        if not self.identity.is_file():
            raise InputError(f"{self.path.absolute()} is no coordinator's folder: it has no {self.identity.name}")

    def study(self, name: str) -> "StudyFolder":
        return StudyFolder(self.path, checked_name(name, "study"))

    def existing_study(self, name: str | None) -> "StudyFolder":
        """The name may be left out while there is only one."""
        self.require_coordinator()
        names = sorted(scenario.parent.name for scenario in self.path.glob("studies/*/scenario.toml"))
        if name is None and len(names) == 1:
            return self.study(names[0])
        if name is None or name not in names:
            raise InputError(f"name one of the studies: {', '.join(names)}")
        return self.study(name)


class StudyFolder:
    def __init__(self, coordinator: Path, name: str) -> None:
        self.name = name
        self.path = coordinator / "studies" / name
        self.scenario = self.path / "scenario.toml"
        self.invitation = coordinator / "invitations" / name
        self.run = coordinator / "runs" / name

    @property
    def evaluation(self) -> Path | None:
        return next(self.path.glob("evaluation/*"), None)


def close_to_others(path: Path) -> None:
    """Creates the folder if need be. It covers whatever is written inside, with whichever mode."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(PRIVATE_FOLDER)


def require_new(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already; name a new or empty folder")
