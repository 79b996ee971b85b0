"""Keeps a run's lineage in its folder, and finds the id of a run or a sweep that was begun without one."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.privacy.provenance import Lineage
from fedmeta.runs.folder import SWEEP_SCENARIO, RunFolder, is_unbegun
from fedmeta.runs.lineage.marks import id_from_weights
from fedmeta.scenario.schema import ARMS

LINEAGE = "lineage.json"


def write_lineage(folder: RunFolder, lineage: Lineage) -> None:
    write_atomically(folder.path / LINEAGE, lineage.model_dump_json(indent=2) + "\n")


def read_lineage(folder: RunFolder) -> Lineage | None:
    """Of a run or a sweep. None if it has none."""
    try:
        return Lineage.model_validate_json((folder.path / LINEAGE).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise InputError(f"{folder.path / LINEAGE} is damaged, so what the run started from is unknown") from None


def sets_validation_aside(folder: RunFolder) -> bool:
    """Whether the run or the sweep in this folder, once resumed, holds records back as a new one does."""
    runs = list(map(RunFolder, _with_trials(folder.path)))
    if lineage := next(filter(None, map(read_lineage, runs)), None):
        return lineage.sets_validation_aside
    return not any(each.ledger.exists() and not is_unbegun(each.path) for each in runs)


def earlier_run_id(folder: RunFolder, *, in_study: bool) -> str:
    """The same each time that a model of the run, or of its study, is met."""
    path = folder.path.resolve()
    if in_study and (path.parent.parent / SWEEP_SCENARIO).is_file():
        return sweep_id(path.parent.parent)
    if in_study and path.name in ARMS:
        return _first_id(path.parent / arm for arm in ARMS)
    return _first_id([path])


def sweep_id(path: Path) -> str:
    """A new one for a sweep that has not begun."""
    return _first_id(_with_trials(path))


def _with_trials(path: Path) -> list[Path]:
    return [path, *sorted(filter(Path.is_dir, path.glob("trials/*")))]


def _first_id(paths: Iterable[Path]) -> str:
    folders = list(map(RunFolder, paths))
    if lineage := next(filter(None, map(read_lineage, folders)), None):
        return lineage.id
    model = next((each.model for each in folders if each.model.is_file()), None)
    return secrets.token_hex(16) if model is None else id_from_weights(model)
