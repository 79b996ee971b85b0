"""`model.safetensors`: the weights, and the architecture that they belong to."""

import os
from pathlib import Path
from typing import Literal

import safetensors.torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.models.spec import TaskSpec
from fedmeta.models.task import seeded_model

MODEL_FILE = "model.safetensors"


class _Metadata(BaseModel):
    """Published with the weights, so it holds no seed and nothing derived from private data."""

    version: Literal[1] = 1
    task: TaskSpec


def save_model(path: Path, task: TaskSpec, module: nn.Module) -> None:
    tensors = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    write_atomically(path, safetensors.torch.save(tensors, {"fedmeta": _Metadata(task=task).model_dump_json()}))


def load_model(path: str | os.PathLike[str]) -> nn.Module:
    """The model in a run folder or in a `model.safetensors`. Its task says what it reads and returns."""
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    try:
        with safe_open(file, "pt") as stored:
            task = _Metadata.model_validate_json((stored.metadata() or {}).get("fedmeta", "")).task
        module = seeded_model(task, seed=0)
        module.load_state_dict(safetensors.torch.load_file(file))
    except (OSError, SafetensorError, ValidationError, RuntimeError) as error:
        raise InputError(f"{file} is not a model that this fedmeta can load: {error}") from None
    return module
