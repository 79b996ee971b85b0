"""`model.safetensors`: the weights, the architecture that they belong to, and what they descend from."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import safetensors.torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.models.language import LanguageTask
from fedmeta.models.spec import TaskSpec
from fedmeta.models.task import seeded_model
from fedmeta.plugin_names import named
from fedmeta.privacy.provenance import UNKNOWN, Provenance
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.marks import KEY, ModelMark
from fedmeta.training.plugins.finding import Plugin, PluginError, Plugins

_MOST_RUNS_SHOWN = 4

Factory = Callable[..., nn.Module] | str
"""The function, or its name as `module:factory`."""


class SavedModel(NamedTuple):
    task: TaskSpec
    module: nn.Module


class _Metadata(ModelMark):
    """Published with the weights, so it holds no seed and nothing derived from private data."""

    version: Literal[1, 2] = 2
    task: TaskSpec


def save_model(path: Path, task: TaskSpec, module: nn.Module, provenance: Provenance = UNKNOWN) -> None:
    """Without its provenance, neither the model nor any that starts from it is publishable."""
    metadata = _Metadata(task=task, provenance=provenance)
    tensors = {name: tensor.contiguous().clone() for name, tensor in module.state_dict().items()}
    write_atomically(path, safetensors.torch.save(tensors, {KEY: metadata.model_dump_json()}))


def load_model(path: str | os.PathLike[str], factory: Factory | None = None) -> nn.Module:
    """The model in a run folder or in a `model.safetensors`. Its task says what it reads and returns.

    A model of your own needs its `factory`, since a name in a file is never imported.
    """
    return read_model(path, factory).module


def read_model(path: str | os.PathLike[str], factory: Factory | None = None) -> SavedModel:
    file = model_file(path)
    if not file.exists():
        raise InputError(_why_missing(Path(path)))
    try:
        with safe_open(file, "pt") as stored:
            task = _Metadata.model_validate_json((stored.metadata() or {}).get(KEY, "")).task
        if isinstance(task, LanguageTask) and not task.model.is_built_in:
            task = Plugins((named(task.model.name, _found(factory, task.model.name)),)).with_model(task)
        module = seeded_model(task, seed=0)
        module.load_state_dict(safetensors.torch.load_file(file))
    except (OSError, SafetensorError, ValidationError, RuntimeError) as error:
        raise InputError(f"{file} is not a model that this fedmeta can load: {error}") from None
    return SavedModel(task, module)


def model_file(path: str | os.PathLike[str]) -> Path:
    return RunFolder(path).model if Path(path).is_dir() else Path(path)


def _found(factory: Factory | None, stored_name: str) -> Plugin:
    if factory is None:
        raise InputError(
            f"the model {stored_name!r} is not built in, and its factory was not given. A name in a file is never "
            "imported: if you trust that code, name it by --factory or, from Python, by factory="
        )
    if not isinstance(factory, str):
        return factory
    try:
        return Plugins((factory,), (str(Path.cwd()),)).model(factory)
    except PluginError as error:
        raise InputError(str(error)) from error


def _why_missing(path: Path) -> str:
    folder = RunFolder(path)
    if not path.is_dir():
        return f"there is no run folder or model file {path}"
    if folder.checkpoint.exists():
        return f"the run in {path} has not finished, so it has no model yet; go on with it by --resume"
    # The arms of a comparison, or the trials of a sweep.
    runs = sorted(str(file.parent) for depth in ("*", "trials/*") for file in path.glob(f"{depth}/{folder.model.name}"))
    if not runs:
        return f"{path} holds no {folder.model.name}"
    more = f" and {len(runs) - _MOST_RUNS_SHOWN:,} more" if len(runs) > _MOST_RUNS_SHOWN else ""
    return f"{path} is not one run; choose among {', '.join(runs[:_MOST_RUNS_SHOWN])}{more}"
