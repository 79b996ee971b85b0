"""A tiny random base of a pretrained model's kind, for an audit's thousands of trials."""

import atexit
import shutil
import tempfile
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from tokenizers import Tokenizer, models

from fedmeta.models.pretrained.families import CONFIG, class_of, class_options, is_encoder, read_config
from fedmeta.models.pretrained.files import TOKENIZER, BaseFiles, find_base

_TOKENS, _WIDTH, _HEADS = 16, 16, 2
# A base's norms undo any large change, so only the base itself can put a gradient far above every clip. An encoder
# has a new output layer for that, and this gain would saturate the activation before it.
_LAST_NORM_GAIN = 2.0**20


@cache
def miniature_of(files: BaseFiles) -> BaseFiles:
    """The same each time. Its folder lasts as long as this process."""
    root = tempfile.mkdtemp(prefix="fedmeta-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    (folder := Path(root, f"miniature-{files.config.model_type}")).mkdir()
    _shrunk(files.config).to_json_file(folder / CONFIG)
    safetensors.torch.save_file(_random_weights(read_config(folder, folder.name)), folder / "model.safetensors")
    Tokenizer(models.WordLevel({str(each): each for each in range(_TOKENS)})).save(str(folder / TOKENIZER))
    return find_base(str(folder))


def _shrunk(original: Any) -> Any:
    """It keeps all but the sizes: biases, tied weights, grouped attention, the activation and the rotation."""
    config = deepcopy(original)
    is_grouped = getattr(config, "num_key_value_heads", config.num_attention_heads) < config.num_attention_heads
    sizes = {
        "vocab_size": _TOKENS,
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "n_inner": _WIDTH,
        "n_positions": _TOKENS,
        "num_hidden_layers": 1,
        "layer_types": ["full_attention"],
        "num_attention_heads": _HEADS,
        "num_key_value_heads": 1 if is_grouped else _HEADS,
        "head_dim": _WIDTH // _HEADS,
        "bos_token_id": 1,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    if is_encoder(config):  # RoBERTa counts its positions from the padding's id.
        sizes |= {"hidden_dim": _WIDTH, "max_position_embeddings": _TOKENS, "pad_token_id": 0}
    for key, value in sizes.items():
        if hasattr(config, key):
            setattr(config, key, value)
    return config


def _random_weights(config: Any) -> dict[str, torch.Tensor]:
    with torch.device("meta"):
        model = class_of(config)(config, **class_options(config))
    random, weights, norms = torch.Generator().manual_seed(0), {}, []
    for name, parameter in model.named_parameters():
        weights[name] = torch.randn(parameter.shape, generator=random) / _WIDTH**0.5
        if parameter.ndim == 1 and name.endswith("weight"):
            norms.append(weights[name].add_(1))
    if not is_encoder(config):
        norms[-1].mul_(_LAST_NORM_GAIN)
    return weights
