"""Reads a base's weights. A process does so once, and all its models share them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedmeta.errors import InputError
from fedmeta.kernels.threads import one_thread
from fedmeta.models.pretrained.changes import ends_of, is_affine, matrix_of
from fedmeta.models.pretrained.families import class_of, class_options
from fedmeta.models.pretrained.files import BaseFiles
from fedmeta.models.pretrained.passes import attend_within_texts, open_to_changes
from fedmeta.models.pretrained.products import FrozenAffine, frozen_matrix

_ATTENTION = "fedmeta_within_texts"
_ROWS_AT_ONCE = 1024


def read_base(files: BaseFiles, attention: str = "sdpa") -> Any:
    """transformers' own model, in float32 and without dropout. It gets only the files that the digest covers."""
    name, config = files.base.name, deepcopy(files.config)
    try:
        tensors = {key: each for file in files.weights for key, each in safetensors.torch.load_file(file).items()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"the weights of the pretrained model {name!r} are damaged: {error}") from None
    with quietly(), torch.random.fork_rng(devices=[]):
        model, found = class_of(config).from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **class_options(config),
        )
    if lacking := sorted([*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]):
        raise InputError(f"the weights of the pretrained model {name!r} lack {lacking[0]!r}, or have another shape")
    if not all(math.isfinite(each.detach().sum()) for each in model.parameters()):
        raise InputError(f"the weights of the pretrained model {name!r} are not all finite")
    return model.eval().requires_grad_(False)


@lru_cache(maxsize=1)
def frozen_base(files: BaseFiles, device: torch.device, in_bfloat16: bool) -> Any:
    """For use within a `Pass`. Only the matrix products are in bfloat16: all that lies between them is in float32."""
    from transformers import AttentionInterface

    AttentionInterface.register(_ATTENTION, attend_within_texts)
    with torch.inference_mode(False), one_thread():
        model = read_base(files, _ATTENTION).to(device)
        _, head = ends_of(model)
        for name in [name for name, _ in model.named_modules()]:
            layer = model.get_submodule(name)
            if is_affine(layer):
                weight = matrix_of(layer).detach()
                if in_bfloat16 and name == head:
                    # GPT-2's logits lie near -100, where bfloat16 has steps of a half. No chance depends on their mean.
                    weight = _centred(weight)
                model.set_submodule(name, FrozenAffine(frozen_matrix(weight, layer.bias, in_bfloat16=in_bfloat16)))
            elif type(layer).__name__ == "NewGELUActivation":  # The same function, in one step in place of eight.
                model.set_submodule(name, nn.GELU("tanh"))
    open_to_changes(model)
    return model


def _centred(weight: Tensor) -> Tensor:
    """In bfloat16, with no whole copy in float32."""
    mean, centred = weight.mean(0), torch.empty_like(weight, dtype=torch.bfloat16)
    for rows, place in zip(weight.split(_ROWS_AT_ONCE), centred.split(_ROWS_AT_ONCE), strict=True):
        place.copy_(rows - mean)
    return centred


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
