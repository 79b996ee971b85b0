"""The format `transformers`: the pretrained model with the trained changes added to its weights."""

import sys
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from fedmeta.errors import FedmetaError
from fedmeta.exports.classifier import merged_classifier
from fedmeta.exports.source import Source
from fedmeta.exports.tokenizer import write_auto_tokenizer
from fedmeta.models.pretrained.changes import ends_of
from fedmeta.models.pretrained.encoder import TunedEncoder
from fedmeta.models.pretrained.files import files_of
from fedmeta.models.pretrained.loading import quietly, read_base
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.marks import KEY
from fedmeta.tasks.classification.task import ClassificationTask


def merged_model(tuned: Tuning, attention: str = "sdpa") -> Any:
    """In float32, since a change is often smaller than a step of bfloat16."""
    model = read_base(files_of(tuned.base), attention)
    table_name, head_name = ends_of(model)
    table, head = model.get_submodule(table_name), model.get_submodule(head_name)
    if head.weight is table.weight and tuned.changes.get(head_name) is not tuned.changes.get(table_name):
        head.weight = nn.Parameter(table.weight.clone(), requires_grad=False)
    model.config.tie_word_embeddings = head.weight is table.weight
    additions = tuned.additions()
    for name, parameter in model.named_parameters():  # A tied one comes once.
        if name in additions:
            parameter.data = parameter.data + additions[name]
    return model


def write_merged(source: Source, folder: Path) -> None:
    weights, unmarked = RunFolder(folder).model, folder / "unmarked"
    task, tuned = source.task, source.tuned()
    if isinstance(task, ClassificationTask) and isinstance(tuned, TunedEncoder):
        model = merged_classifier(tuned, task)
    else:
        model = merged_model(tuned)
    model.config.update({KEY: source.provenance.model_dump(mode="json")})
    try:
        with quietly():
            model.save_pretrained(folder, max_shard_size=sys.maxsize)
        # transformers knows each tensor's name on disk, and takes no metadata.
        tensors = safetensors.torch.load_file(weights.rename(unmarked))
        safetensors.torch.save_file(tensors, weights, {"format": "pt"} | source.mark)
    except SafetensorError as error:  # So it reports a full disk.
        raise FedmetaError(f"cannot write the merged weights: {error}") from None
    unmarked.unlink()
    write_auto_tokenizer(source, folder)
