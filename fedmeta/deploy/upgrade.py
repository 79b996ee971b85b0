"""Brings a folder that an earlier fedmeta made up to date. Keys, policy, ledger and studies stay as they are."""

import os
from itertools import count
from pathlib import Path

from fedmeta.deploy.containers import coordinator_compose, hand_to_containers, site_compose
from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder, close_to_others
from fedmeta.deploy.keys import ensure_runner_secret
from fedmeta.deploy.masking_keys import ensure_masking_secret
from fedmeta.errors import InputError
from fedmeta.files import write_atomically


def upgrade(path: Path) -> Path | None:
    """Returns where the compose file that it replaced is kept, if it replaced one."""
    coordinator, site = CoordinatorFolder(path), SiteFolder(path)
    if not coordinator.identity.is_file() and not site.policy.is_file():
        raise InputError(f"{path.absolute()} has neither a {coordinator.identity.name} nor a {site.policy.name}")
    # A stock SuperNode's folder has no key and no containers.
    has_containers = coordinator.identity.is_file() or site.private_key.exists()
    if has_containers and path.stat().st_uid == 0:  # Root has copied it from elsewhere.
        hand_to_containers(path)
    # Whoever runs this, the containers stay the user who owns the keys and the ledger.
    owner, kept = (path.stat().st_uid, path.stat().st_gid), None
    if coordinator.identity.is_file():
        kept = _replace(coordinator.compose, coordinator_compose(coordinator.address, owner), owner)
    elif has_containers:
        text = site_compose(site, owner)
        ensure_runner_secret(site.runner_secret)
        ensure_masking_secret(site)
        for secret in (site.runner_secret, site.masking_secret.parent, site.masking_secret):
            os.chown(secret, *owner)
        kept = _replace(site.compose, text, owner)
    close_to_others(path)
    return kept


def _replace(file: Path, text: str, owner: tuple[int, int]) -> Path | None:
    kept = None
    if file.exists():
        if file.read_bytes() == text.encode():
            return None
        kept = next(name for number in count(1) if not (name := file.with_name(f"{file.name}.{number}")).exists())
        file.rename(kept)
    write_atomically(file, text)
    os.chown(file, *owner)
    return kept
