"""Reads the provenance inside a model or a tokenizer, and writes a tokenizer's."""

import hashlib
import json
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.privacy.provenance import Provenance

KEY = "fedmeta"


class ModelMark(BaseModel):
    provenance: Provenance | None = None
    """None in version 1 of the model's metadata."""


def marked_tokenizer(vocabulary: Vocabulary, provenance: Provenance) -> str:
    """A standard `tokenizer.json`. `tokenizers` refuses an unknown key at the top, and ignores one in `model`."""
    content = json.loads(vocabulary.to_saved_json())
    content["model"] = {KEY: provenance.model_dump(), **content["model"]}
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def tokenizer_mark(file: Path) -> Provenance | None:
    return _mark_in_json(file, itemgetter("model"))


def configuration_mark(file: Path) -> Provenance | None:
    """In a pretrained model's `config.json`."""
    return _mark_in_json(file, dict)


def _mark_in_json(file: Path, holder_in: Callable[[Any], Any]) -> Provenance | None:
    try:
        holder = holder_in(json.loads(file.read_bytes()))
        return Provenance.model_validate(holder[KEY]) if KEY in holder else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _unreadable(file, error) from None


def model_mark(file: Path) -> ModelMark | None:
    """None for weights that fedmeta did not write."""
    try:
        with safe_open(file, "np") as stored:
            metadata = (stored.metadata() or {}).get(KEY)
        return None if metadata is None else ModelMark.model_validate_json(metadata)
    except (OSError, SafetensorError, ValueError) as error:
        raise _unreadable(file, error) from None


def id_from_weights(file: Path) -> str:
    """For a run that has no id of its own. It tells no more than the weights do, and ignores their metadata."""
    with file.open("rb") as stored:
        stored.seek(8 + int.from_bytes(stored.read(8), "little"))
        return hashlib.file_digest(stored, "sha256").hexdigest()[:32]


def _unreadable(file: Path, error: Exception) -> InputError:
    cause = "it is damaged, or needs a newer fedmeta" if isinstance(error, ValidationError) else error
    return InputError(f"cannot read the guarantee that {file} carries: {cause}")
