"""A tuned encoder in the terms of transformers' classes for sequence classification."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from fedmeta.models.pretrained.encoder import HEAD_SCALE, TunedEncoder
from fedmeta.models.pretrained.files import files_of
from fedmeta.models.pretrained.loading import quietly, read_base
from fedmeta.tasks.classification.task import ClassificationTask

# The layer before the activation, which is the identity, and the output layer.
_HEAD_LAYERS = {
    "bert": ("bert.pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    "roberta": ("classifier.dense", "classifier.out_proj"),
    "xlm-roberta": ("classifier.dense", "classifier.out_proj"),
}


def merged_classifier(tuned: TunedEncoder, task: ClassificationTask, attention: str = "sdpa") -> Any:
    from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING

    files = files_of(tuned.base)
    body, additions, config = read_base(files), tuned.additions(), deepcopy(files.config)
    for name, addition in additions.items():
        parameter = body.get_parameter(name)
        parameter.data = parameter.data + addition
    config.id2label = dict(enumerate(task.labels))
    config.label2id = {label: place for place, label in enumerate(task.labels)}
    config.problem_type = problem_type(task)
    tensors = body.state_dict(prefix=body_prefix(tuned)) | head_tensors(tuned)
    kind: Any = MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
    with quietly(), torch.random.fork_rng(devices=[]):
        model = kind.from_pretrained(
            None, config=config, state_dict=tensors, dtype=torch.float32, attn_implementation=attention
        )
    return model.eval().requires_grad_(False)


def body_prefix(tuned: TunedEncoder) -> str:
    """What stands before the name of an encoder's layer in the classifier."""
    return f"{files_of(tuned.base).skeleton.base_model_prefix}."


def head_tensors(tuned: TunedEncoder) -> dict[str, Tensor]:
    config, head = files_of(tuned.base).config, tuned.classifier
    identity, output = _HEAD_LAYERS[config.model_type]
    return {
        f"{identity}.weight": torch.eye(config.hidden_size),
        f"{identity}.bias": torch.zeros(config.hidden_size),
        f"{output}.weight": HEAD_SCALE * head.weight.detach(),
        f"{output}.bias": HEAD_SCALE * head.bias.detach(),
    }


def problem_type(task: ClassificationTask) -> str:
    return "multi_label_classification" if task.multiple else "single_label_classification"


def input_names(tuned: TunedEncoder) -> list[str]:
    has_segments = getattr(files_of(tuned.base).config, "type_vocab_size", 0) > 1
    return ["input_ids", "attention_mask", *(["token_type_ids"] if has_segments else [])]
