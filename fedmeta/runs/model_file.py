"""`model.safetensors`: the weights, and the architecture that they belong to."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import safetensors.torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.models.language import LanguageTask
from fedmeta.models.spec import TaskSpec
from fedmeta.models.task import seeded_model
from fedmeta.plugin_names import named
from fedmeta.training.plugins.finding import Plugins

MODEL_FILE = "model.safetensors"


class _Metadata(BaseModel):
    """Published with the weights, so it holds no seed and nothing derived from private data."""

    version: Literal[1] = 1
    task: TaskSpec


def save_model(path: Path, task: TaskSpec, module: nn.Module) -> None:
    tensors = {name: tensor.contiguous().clone() for name, tensor in module.state_dict().items()}
    write_atomically(path, safetensors.torch.save(tensors, {"fedmeta": _Metadata(task=task).model_dump_json()}))


def load_model(path: str | os.PathLike[str], factory: Callable[..., nn.Module] | None = None) -> nn.Module:
    """The model in a run folder or in a `model.safetensors`. Its task says what it reads and returns.

    A model of your own needs its `factory`, since a name in a file is never imported.
    """
    file = model_file(path)
    try:
        with safe_open(file, "pt") as stored:
            task = _Metadata.model_validate_json((stored.metadata() or {}).get("fedmeta", "")).task
        if factory is not None and isinstance(task, LanguageTask) and not task.model.is_built_in:
            task = Plugins((named(task.model.name, factory),)).with_model(task)
        module = seeded_model(task, seed=0)
        module.load_state_dict(safetensors.torch.load_file(file))
    except (OSError, SafetensorError, ValidationError, RuntimeError) as error:
        raise InputError(f"{file} is not a model that this fedmeta can load: {error}") from None
    return module


def model_file(path: str | os.PathLike[str]) -> Path:
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
