"""Each client's baseline scores on disk, by the content that they depend on."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from fedmeta.evaluation.scores import Score

_PACKAGE = Path(__file__).parent.parent


class ScoreCache:
    """A cache only saves time: an entry that cannot be read or written is computed again."""

    def __init__(self, *inputs: bytes) -> None:
        self._inputs = b"".join(hashlib.sha256(part).digest() for part in (_code(), *inputs))
        self._folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedmeta", "baselines")

    def get(self, key: str) -> list[Score] | None:
        try:
            return [Score(**each) for each in json.loads(self._path(key).read_text())]
        except (OSError, ValueError, TypeError):
            return None

    def put(self, key: str, scores: Iterable[Score]) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path(key).write_text(json.dumps([asdict(each) for each in scores]))

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(self._inputs + key.encode()).hexdigest()}.json"


@cache
def _code() -> bytes:
    """A change to the models or to their scoring must not be served an older score."""
    files = sorted(
        path for package in ("evaluation", "models", "kernels") for path in (_PACKAGE / package).glob("*.py")
    )
    return b"".join(path.read_bytes() for path in files)
