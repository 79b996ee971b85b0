"""Writing a file so that a crash leaves either the old content or the new."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
