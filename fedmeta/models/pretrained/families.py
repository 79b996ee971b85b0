"""The kinds of model that can be tuned. Each is built by transformers' own class, never by code from its folder."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedmeta.errors import InputError
from fedmeta.models.pretrained.memory import memory_to_tune, require_memory

CAUSAL_KINDS = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
ENCODER_KINDS = ("bert", "distilbert", "roberta", "xlm-roberta")
ATTENTION_INPUTS = (
    "c_attn",
    "query_key_value",
    "q_proj",
    "k_proj",
    "v_proj",
    "query",
    "key",
    "value",
    "q_lin",
    "k_lin",
    "v_lin",
)
CONFIG = "config.json"
# These name code to run or files to read.
_IGNORED_KEYS = (
    "auto_map",
    "attn_implementation",
    "experts_implementation",
    "transformers_weights",
    "custom_pipelines",
)
# Their frequencies follow the longest text of a batch.
_ROTATIONS_BY_LENGTH = ("dynamic", "longrope")


def require_the_extra() -> None:
    if find_spec("transformers") is None:
        raise InputError("a pretrained model needs transformers: pip install 'fedmeta[pretrained]'")


def read_config(folder: Path, name: str) -> Any:
    import transformers

    try:
        keys = json.loads((folder / CONFIG).read_bytes())
        kind = keys["model_type"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"the pretrained model {name!r} has no {CONFIG} that names its model_type") from None
    if kind not in (*CAUSAL_KINDS, *ENCODER_KINDS) or (kind in ENCODER_KINDS and keys.get("is_decoder")):
        raise _of_another_kind(name, kind)
    if keys.get("quantization_config"):
        raise InputError(f"the pretrained model {name!r} is quantized; name the one that it was made from")
    kept = {key: value for key, value in keys.items() if key not in _IGNORED_KEYS and not key.startswith("_")}
    try:
        config = transformers.CONFIG_MAPPING[kind].from_dict(kept)
    except Exception as error:  # transformers raises nothing narrower
        raise InputError(f"the {CONFIG} of the pretrained model {name!r} is not valid: {error}") from None
    if (rotation := (getattr(config, "rope_parameters", None) or {}).get("rope_type")) in _ROTATIONS_BY_LENGTH:
        raise InputError(f"the pretrained model {name!r} has the rope_type {rotation!r}, which mixes a batch's records")
    return config


def class_of(config: Any) -> Any:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_MAPPING

    return (MODEL_MAPPING if is_encoder(config) else MODEL_FOR_CAUSAL_LM_MAPPING)[type(config)]


def class_options(config: Any) -> dict[str, bool]:
    return {"add_pooling_layer": False} if is_encoder(config) and config.model_type != "distilbert" else {}


def is_encoder(config: Any) -> bool:
    return config.model_type in ENCODER_KINDS


def require_family(config: Any, name: str, *, encoder: bool) -> None:
    if is_encoder(config) != encoder:
        raise _of_another_kind(name, config.model_type)


def _of_another_kind(name: str, kind: object) -> InputError:
    return InputError(
        f"the pretrained model {name!r} is of the kind {kind!r}; next words are predicted by the kinds "
        f"{', '.join(CAUSAL_KINDS)}, and texts are classified by {', '.join(ENCODER_KINDS)}"
    )


def skeleton(config: Any, name: str) -> nn.Module:
    """Its layers and shapes, with no memory behind them. Raises `InputError` if this machine could not hold it."""
    try:
        with torch.device("meta"):
            model: nn.Module = class_of(config)(config, **class_options(config))
    except Exception as error:
        raise InputError(f"the {CONFIG} of the pretrained model {name!r} is not valid: {error}") from None
    count = count_weights(model)
    what = f"the pretrained model {name!r}, of {count:,} parameters,"
    require_memory(memory_to_tune(count, 0), what, "choose a smaller one")
    return model


def count_weights(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def longest_text(config: Any) -> int:
    """In tokens, each of which can attend to all before it."""
    positions: int = config.max_position_embeddings - first_position(config)
    return min(positions, getattr(config, "sliding_window", None) or positions)


def first_position(config: Any) -> int:
    return int(config.pad_token_id) + 1 if config.model_type in ("roberta", "xlm-roberta") else 0


def start_token(config: Any) -> int | None:
    """The one that stood between two texts when it was trained."""
    token = config.eos_token_id if config.bos_token_id is None else config.bos_token_id
    return token if isinstance(token, int) else None
