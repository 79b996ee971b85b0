"""Baselines' scores and weights on disk, by the content that they depend on."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from fedmeta.evaluation.scores import Score
from fedmeta.files import PRIVATE_FOLDER, make_private, open_private
from fedmeta.models.language import LanguageTask
from fedmeta.models.spec import TaskSpec

_PACKAGE = Path(__file__).parent.parent


class BaselineCache:
    """A cache only saves time: an entry that cannot be read or written is computed again."""

    def __init__(self, task: TaskSpec, *data: NDArray[Any]) -> None:
        # A factory's code can change under the same name.
        self._keeps = not isinstance(task, LanguageTask) or task.model.is_built_in
        inputs = (_code(), task.model_dump_json().encode(), *(array.tobytes() for array in data))
        self._inputs = b"".join(hashlib.sha256(part).digest() for part in inputs)
        self._folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedmeta", "baselines")
        make_private(self._folder)  # The scores are of held-out text, which no guarantee covers.

    def scores(self, key: str) -> list[Score] | None:
        try:
            return [Score(**each) for each in json.loads(self._path(key, "json").read_text())]
        except (OSError, ValueError, TypeError):
            return None

    def keep_scores(self, key: str, scores: Iterable[Score]) -> None:
        self._write(self._path(key, "json"), json.dumps([asdict(each) for each in scores]).encode())

    def weights(self) -> Tensor | None:
        try:
            return safetensors.torch.load(self._path("weights", "safetensors").read_bytes()).get("weights")
        except (OSError, SafetensorError):
            return None

    def keep_weights(self, weights: Tensor) -> None:
        self._write(self._path("weights", "safetensors"), safetensors.torch.save({"weights": weights}))

    def _write(self, path: Path, content: bytes) -> None:
        if self._keeps:
            with suppress(OSError):
                self._folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
                with open_private(path, "wb") as file:
                    file.write(content)

    def _path(self, key: str, suffix: str) -> Path:
        return self._folder / f"{hashlib.sha256(self._inputs + key.encode()).hexdigest()}.{suffix}"


@cache
def _code() -> bytes:
    """A change to the models or to their scoring must not be served an older score."""
    packages = ("evaluation", "models", "kernels", "training/gradients")
    files = sorted(path for package in packages for path in (_PACKAGE / package).glob("*.py"))
    return b"".join(path.read_bytes() for path in files)
