"""The containers of a site and of a coordinator: their compose files, and the user that they run as."""

import os
import posixpath
from pathlib import Path

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.invitation import read_invitation, split_address
from fedmeta.deploy.site.policy import read_policy
from fedmeta.deploy.templating import render
from fedmeta.errors import InputError

_WORKING_FOLDER = "/fedmeta"
_IMAGE_USER = 10001


def coordinator_compose(address: str, user: tuple[int, int]) -> str:
    return render("coordinator-compose.yml", port=split_address(address)[1], user=user)


def site_compose(folder: SiteFolder, user: tuple[int, int]) -> str:
    data = read_policy(folder.policy).data
    if data.file is None:
        raise InputError(f"data.file is missing from {folder.policy}, and the runner has no other way to its records")
    # Compose takes a relative source from the file's own folder, as a policy does.
    mounts = {name: posixpath.normpath(posixpath.join(_WORKING_FOLDER, name)) for name in (data.tokenizer, data.file)}
    return render("site-compose.yml", address=read_invitation(folder.path).address, mounts=mounts, user=user)


def container_user() -> tuple[int, int]:
    """Containers run as the operator, who owns the folder, and never as root."""
    return (os.getuid(), os.getgid()) if os.getuid() else (_IMAGE_USER, _IMAGE_USER)


def hand_to_containers(folder: Path) -> None:
    if os.getuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, *container_user(), follow_symlinks=False)
