"""The cache on disk. An entry is named by all that it depends on, and by this package's source.

It only saves time: what cannot be read or written is computed again. Entries hold private text, or scores of it, so
only the user can read them.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from fedmeta.files import PRIVATE_FOLDER, make_private

_DAY = 24 * 3600
_KEPT_DAYS = {".partial": 1, ".tokens": 30, ".baseline": 30}


def cache_entry(shelf: str, suffix: str, *inputs: object) -> Path:
    """`inputs` are JSON or bytes. An entry that exists now counts as just used."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedmeta", shelf)
    entry = folder / (hashlib.sha256(json.dumps([_source(), inputs], default=_hash).encode()).hexdigest() + suffix)
    make_private(folder)
    with suppress(OSError):
        os.utime(entry)
    return entry


@contextmanager
def draft_of(entry: Path) -> Iterator[Path | None]:
    """A new file that becomes the entry if the block ends well. None if the cache cannot be written to."""
    try:
        entry.parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        for old in entry.parent.iterdir():
            with suppress(FileNotFoundError):
                if old.suffix in _KEPT_DAYS and time.time() - old.stat().st_mtime > _KEPT_DAYS[old.suffix] * _DAY:
                    old.unlink()
        with tempfile.NamedTemporaryFile(suffix=".partial", dir=entry.parent, delete=False) as file:
            draft = Path(file.name)
    except OSError:
        yield None
        return
    try:
        yield draft
        draft.replace(entry)  # No fsync: an entry that a crash cuts short cannot be read.
    finally:
        draft.unlink(missing_ok=True)


@cache
def _source() -> list[str]:
    return [_hash(path.read_bytes()) for path in sorted(Path(__file__).parent.rglob("*.py"))]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
