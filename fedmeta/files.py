"""Writing a file so that a crash leaves either the old content or the new."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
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
