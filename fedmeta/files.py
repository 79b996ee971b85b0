"""Writing files that only their owner can read, and that a crash leaves with the old content or the new."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


def open_private(path: Path, mode: Literal["wb", "ab"]) -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE))


def make_private(*paths: Path) -> None:
    """Take every right from other users. What belongs to another user, or is gone, stays as it is."""
    for path in paths:
        with suppress(OSError):
            path.chmod(path.stat().st_mode & 0o7700)


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with open_private(partial, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        partial.unlink(missing_ok=True)  # On a full disk, it holds the last free space.
        raise
    partial.replace(path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Make a new, renamed or removed name survive a power cut. Windows has no call for that."""
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
