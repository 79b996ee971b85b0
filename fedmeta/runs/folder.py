"""The run folder: its files' names, and who may read it or write to it."""

import errno
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedmeta.errors import FedmetaError, InputError
from fedmeta.files import PRIVATE_FOLDER, make_private, open_private, sync_folder, write_atomically

COMPARISON_RESULTS = "comparison.json"
SWEEP_ORIGIN = "origin.json"
SWEEP_RESULTS = "sweep.json"
SWEEP_SCENARIO = "sweep.toml"

_LOCK = ".lock"
_UNBEGUN = ".unbegun"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.model = self.path / "model.safetensors"
        self.tokenizer = self.path / "tokenizer.json"
        self.privacy = self.path / "privacy.json"
        self.scenario = self.path / "scenario.toml"
        self.summary = self.path / "summary.json"
        self.metrics = self.path / "metrics.jsonl"
        self.report = self.path / "report.html"
        self.ledger = self.path / "ledger.sqlite"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.tensorboard = self.path / "tensorboard"

    def require_unused(self) -> None:
        if (self.scenario.exists() or self.ledger.exists()) and not is_unbegun(self.path):
            raise InputError(f"{self.path} holds another run; choose another --out, or go on with it by --resume")
        require_empty(self.path)

    def require_run(self) -> None:
        if (self.path / SWEEP_SCENARIO).is_file():
            raise InputError(f"{self.path} holds a sweep, which `fedmeta sweep --resume` goes on with")
        if not self.scenario.is_file():
            if inner := min(self.path.glob(f"*/{self.ledger.name}"), default=None):
                raise InputError(f"{self.path} holds no run itself; name one of those inside, such as {inner.parent}")
            advice = "" if self.ledger.exists() else " and no ledger. `fedmeta run` without --resume begins one"
            raise InputError(f"{self.path} holds no run: it has no {self.scenario.name}{advice}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other runs and users out of it. A full disk is reported as such."""
        lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            self._close_to_others()
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is using {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write to the folder {self.path}: {error.strerror}") from None
        try:
            yield
        except (OSError, sqlite3.OperationalError, FedmetaError) as error:
            if (cause := _lack_of_room(error)) is None:
                raise
            raise FedmetaError(
                f"cannot write to {self.path}: {cause}. Make room on the disk, and go on with --resume"
            ) from error
        finally:
            lock.release()

    def _close_to_others(self) -> None:
        """Unless it is some other folder, which `--out` names by mistake."""
        entries = [entry for entry in self.path.iterdir() if entry.name != _LOCK]
        if not entries or any(entry.name in (self.ledger.name, SWEEP_ORIGIN, _UNBEGUN) for entry in entries):
            # Its entries too, since the folder itself may be another user's.
            make_private(self.path, *(entry for entry in entries if not entry.is_symlink()))

    def read_metrics(self) -> list[dict[str, Any]]:
        """One entry a round. A last line that a crash cut short is left out."""
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        try:
            return [json.loads(line) for line in lines if line.endswith(b"\n")]
        except ValueError as error:
            raise InputError(f"{self.metrics} is damaged: {error}") from None

    def write_metrics(self, rounds: list[dict[str, Any]]) -> None:
        write_atomically(self.metrics, "".join(json.dumps(entry) + "\n" for entry in rounds))

    def append_metrics(self, entry: dict[str, Any]) -> None:
        with open_private(self.metrics, "ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())  # A checkpoint must not outlast the lines of its rounds.


def _lack_of_room(error: BaseException | None) -> str | None:
    if isinstance(error, FedmetaError):
        return _lack_of_room(error.__cause__)
    if isinstance(error, OSError):
        return error.strerror if error.errno in _NO_ROOM else None
    # SQLite calls a quota or a limit on a file's size an I/O error.
    is_full = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
    return f"the ledger failed ({error})" if is_full else None


@contextmanager
def beginning(path: Path) -> Iterator[None]:
    """Mark a folder while its first files are written. Nothing may be charged until the block has ended.

    A missing ledger proves nothing, but the mark proves that a folder may be begun again.
    """
    (path / _UNBEGUN).touch()
    sync_folder(path)
    yield
    (path / _UNBEGUN).unlink()
    sync_folder(path)


def is_unbegun(path: Path) -> bool:
    return (path / _UNBEGUN).exists()


def require_empty(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; --out takes a new or empty folder")
    if path.exists() and not is_unbegun(path) and any(entry.name != _LOCK for entry in path.iterdir()):
        raise InputError(f"{path} is not empty; --out takes a new or empty folder")


def fresh_path(label: str) -> Path:
    """An unused folder name under `runs/`."""
    stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", stem if attempt == 1 else f"{stem}-{attempt}") for attempt in count(1))
    return next(path for path in candidates if not path.exists())
