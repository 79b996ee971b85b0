"""The server's state on disk. It holds no key and no seed."""

import time
from pathlib import Path
from typing import Literal

import safetensors.torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fedmeta.errors import InputError
from fedmeta.files import write_atomically

# Saving takes at most one part in this many of a run's time.
_WORK_PER_SAVE = 30


class Progress(BaseModel):
    version: Literal[1] = 1
    round: int
    clip: float | None
    """The global clip bound for the next round, which adaptive clipping moves."""
    data_fingerprint: str


class Checkpoint:
    def __init__(self, path: Path, data_fingerprint: str) -> None:
        self._path, self._fingerprint = path, data_fingerprint
        self._next_save = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, round_: int, clip: float | None, state: dict[str, Tensor]) -> None:
        started = time.monotonic()
        progress = Progress(round=round_, clip=clip, data_fingerprint=self._fingerprint)
        write_atomically(self._path, safetensors.torch.save(state, {"fedmeta": progress.model_dump_json()}))
        self._next_save = started + (time.monotonic() - started) * _WORK_PER_SAVE

    def load(self) -> tuple[Progress, dict[str, Tensor]]:
        try:
            with safe_open(self._path, "pt") as stored:
                progress = Progress.model_validate_json((stored.metadata() or {}).get("fedmeta", ""))
                state = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, ValidationError) as error:
            raise InputError(f"cannot resume from the checkpoint {self._path}: {error}") from None
        if progress.data_fingerprint != self._fingerprint:
            raise InputError(
                f"cannot resume: the data or the stored scenario has changed since {self._path} was written"
            )
        return progress, state
