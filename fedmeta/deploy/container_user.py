"""The user that an operator's containers run as."""

import os
from pathlib import Path

_IMAGE_USER = 10001


def container_user() -> tuple[int, int]:
    """Containers run as the operator, who owns the folder, and never as root."""
    return (os.getuid(), os.getgid()) if os.getuid() else (_IMAGE_USER, _IMAGE_USER)


def hand_to_containers(folder: Path) -> None:
    if os.getuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, *container_user(), follow_symlinks=False)
