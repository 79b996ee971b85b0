"""Reads `model.weights`, the file that a run starts from."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.models.parts import trained_parameters, untrained_tensors
from fedmeta.runs.lineage.marks import model_mark
from fedmeta.runs.model_file import model_file, require_same_base


def read_start(path: str, module: nn.Module, vocabulary: Vocabulary | None) -> Tensor:
    """The module's trainable parameters as the file has them, in one vector."""
    file = model_file(path)
    try:
        stored = safetensors.torch.load_file(file)
    except OSError:
        raise InputError(f"model.weights: cannot read {file}") from None
    except SafetensorError as error:
        raise InputError(
            f"model.weights: {file} is not a safetensors file ({error}). A file from torch.save is a pickle, which "
            "is never opened; save the state with safetensors.torch.save_model"
        ) from None
    if vocabulary is not None:
        _require_same_tokens(file.with_name("tokenizer.json"), vocabulary)

    known = module.state_dict(keep_vars=True)
    if unknown := sorted(set(stored) - set(known)):
        raise InputError(f"model.weights: {file} has {unknown[0]!r}, which the model lacks")
    for name, values in stored.items():
        if values.shape != known[name].shape:
            raise InputError(
                f"model.weights: {name!r} is {list(values.shape)} in {file}, and {list(known[name].shape)} in the model"
            )
    for name, own in untrained_tensors(module).items():
        if name in stored and not torch.equal(stored[name].to(own.dtype), own):
            raise InputError(
                f"model.weights: {name!r} is frozen or a buffer, so clients never receive it, and {file} has other "
                "values for it than the model; let the factory load them"
            )
    if model_mark(file) is not None:
        require_same_base(file, module)
    # Tied weights may be stored under any one of their names.
    by_parameter = {known[name]: values for name, values in stored.items()}
    trained = trained_parameters(module)
    if missing := [name for name, parameter in trained.items() if parameter not in by_parameter]:
        raise InputError(f"model.weights: {file} lacks {missing[0]!r}")
    start = torch.cat([by_parameter[parameter].float().flatten() for parameter in trained.values()])
    if not start.isfinite().all():
        raise InputError(f"model.weights: {file} holds values that are not finite")
    return start


def _require_same_tokens(tokenizer: Path, vocabulary: Vocabulary) -> None:
    if tokenizer.is_file() and Vocabulary.from_file(tokenizer).to_json() != vocabulary.to_json():
        raise InputError(
            f"model.weights were trained with other tokens than this run's; set data.tokenizer to {tokenizer}"
        )
