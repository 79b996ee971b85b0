"""Keeps baselines' scores and weights in the cache."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from fedmeta.cache import cache_entry, draft_of
from fedmeta.tasks.task import Task


class CachedArrays:
    def __init__(self, task: Task, *inputs: object) -> None:
        # A plug-in's code can change under the same name.
        self._keeps = task.plugin is None
        self._entry = cache_entry("baselines", ".baseline", task.model_dump_json(), inputs)

    def read(self) -> dict[str, NDArray[Any]]:
        """Empty if none are kept."""
        with suppress(OSError, SafetensorError):
            return safetensors.numpy.load_file(self._entry)
        return {}

    def keep(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if self._keeps:
            with suppress(OSError), draft_of(self._entry) as draft:
                if draft:
                    draft.write_bytes(safetensors.numpy.save(dict(arrays)))
