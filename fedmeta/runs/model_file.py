"""`model.safetensors`: the trained parameters, the architecture that they belong to, and what they descend from."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import safetensors.torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.models.parts import base_marks
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.plugin_names import named
from fedmeta.privacy.provenance import UNKNOWN, Provenance
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.marks import KEY, ModelMark
from fedmeta.runs.stored_base import BasePlace, base_source
from fedmeta.tasks.classification.task import ClassificationTask
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.spec import TaskSpec
from fedmeta.tasks.task import seeded_model
from fedmeta.tasks.tuning import TuningTask
from fedmeta.training.plugins.finding import Plugin, Plugins
from fedmeta.training.plugins.loading import as_bad_input

_MOST_RUNS_SHOWN = 4
# Another processor may draw a random base with other last bits.
_BASE_TOLERANCE = 1e-6

Factory = Callable[..., object] | str
"""A model's factory or a task's class, or its name as `module:name`."""


class SavedModel(NamedTuple):
    task: TaskSpec
    module: nn.Module


class _Metadata(ModelMark):
    """Published with the weights, so it holds no seed and nothing derived from private data."""

    version: Literal[1, 2] = 2
    task: TaskSpec
    base: dict[str, float] = Field(default_factory=dict)
    """The marks of the frozen tensors that the file leaves out."""


def save_model(path: Path, task: TaskSpec, module: nn.Module, provenance: Provenance = UNKNOWN) -> None:
    """Without its provenance, neither the model nor any that starts from it is publishable."""
    metadata = _Metadata(task=task, provenance=provenance, base=base_marks(module))
    state = module.state_dict(keep_vars=True)
    tensors = {name: tensor.detach().contiguous().clone() for name, tensor in state.items() if tensor.requires_grad}
    write_atomically(
        path,
        safetensors.torch.save(tensors, {KEY: metadata.model_dump_json(exclude=None if metadata.base else {"base"})}),
    )


def load_model(
    path: str | os.PathLike[str], factory: Factory | None = None, *, base: BasePlace | None = None
) -> nn.Module:
    """The model in a run folder or a `model.safetensors`, in evaluation mode. Its task says what it reads and returns.

    A model of your own needs its `factory`, and a task of your own its class there. A name in a file is never imported.
    A pretrained model is looked for in the hub's cache and in the folder that the run used. If it is in neither, give
    its folder or its name on the hub as `base`.
    """
    return read_model(path, factory, base).module.eval()


def read_model(
    path: str | os.PathLike[str], factory: Factory | None = None, base: BasePlace | None = None
) -> SavedModel:
    file = model_file(path)
    if not file.exists():
        raise InputError(_why_missing(Path(path)))
    try:
        task = _read_metadata(file).task
        if task.plugin is not None:
            task = Plugins((named(task.plugin, _found(factory, task.plugin_kind, task.plugin)),)).with_code(task)
        if isinstance(task, TuningTask):
            task = task.with_base(base_source(task.base, RunFolder(file.parent), base)).in_float32()
        elif base is not None:
            raise InputError(f"{file} tunes no pretrained model, so it has no use for a base")
        module = seeded_model(task, seed=0)
        load_weights(file, module)
    except (OSError, SafetensorError, ValidationError, RuntimeError) as error:
        raise InputError(f"{file} is not a model that this fedmeta can load: {error}") from None
    return SavedModel(task, module)


def vocabulary_for(task: NextWordTask | ClassificationTask, tokenizer: Path) -> Vocabulary:
    if isinstance(task, TuningTask):
        return task.words
    vocabulary = Vocabulary.from_file(tokenizer)
    if (vocabulary.size, vocabulary.unknown_id) != (task.vocabulary, task.unknown_id):
        raise InputError(
            f"{tokenizer} is another model's: it has {vocabulary.size:,} tokens and the unknown id "
            f"{vocabulary.unknown_id}, and the model {task.vocabulary:,} and {task.unknown_id}"
        )
    return vocabulary


def load_weights(file: Path, module: nn.Module) -> None:
    require_same_base(file, module)
    base = {name: each for name, each in module.state_dict(keep_vars=True).items() if not each.requires_grad}
    module.load_state_dict(base | safetensors.torch.load_file(file))


def require_same_base(file: Path, module: nn.Module) -> None:
    if "task" not in json.loads(_mark_of(file)):  # An export holds its whole base.
        return
    marks, metadata = base_marks(module), _read_metadata(file)
    tuned = metadata.task.base
    if tuned and not (isinstance(module, Tuning) and module.base.digest == tuned.digest):
        raise InputError(f"{file} tunes another pretrained model: {tuned.name!r}, with the digest {tuned.digest}")
    for name, mark in metadata.base.items():
        if not math.isclose(mark, marks.get(name, math.nan), rel_tol=_BASE_TOLERANCE):
            raise InputError(f"{file} was trained on a frozen {name!r} that this factory does not build")


def _read_metadata(file: Path) -> _Metadata:
    return _Metadata.model_validate_json(_mark_of(file))


def _mark_of(file: Path) -> str:
    with safe_open(file, "pt") as stored:
        return str((stored.metadata() or {}).get(KEY, ""))


def model_file(path: str | os.PathLike[str]) -> Path:
    return RunFolder(path).model if Path(path).is_dir() else Path(path)


def _found(factory: Factory | None, kind: str, stored_name: str) -> Plugin:
    if factory is None:
        raise InputError(
            f"the {kind} {stored_name!r} is not built in, and its factory was not given. A name in a file is never "
            "imported: if you trust that code, name it by --factory or, from Python, by factory="
        )
    if not isinstance(factory, str):
        return factory
    with as_bad_input():
        return Plugins.beside(None, factory).find(kind, factory)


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
