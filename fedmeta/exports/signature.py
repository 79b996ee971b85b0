"""What the ONNX graph of each kind of model takes and gives."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from fedmeta.data.text.windows import PADDING
from fedmeta.exports.classifier import input_names, merged_classifier
from fedmeta.exports.merged import merged_model
from fedmeta.exports.source import Source
from fedmeta.models.pretrained.encoder import TunedEncoder
from fedmeta.models.pretrained.model import TunedModel
from fedmeta.tasks.classification.task import ClassificationTask


@dataclass(frozen=True)
class Signature:
    module: nn.Module
    inputs: Callable[[Tensor], dict[str, Tensor]]
    """Examples of the module's arguments, by name and in order, from token ids [batch, length]."""
    output_axes: tuple[str, ...]
    """Those of any size."""
    metadata: dict[str, str] = field(default_factory=dict)


class _WordLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=tokens, use_cache=False).logits
        return logits


class _LabelLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor, segments: Tensor | None = None) -> Tensor:
        optional = {} if segments is None else {"token_type_ids": segments}
        logits: Tensor = self.model(input_ids=tokens, attention_mask=mask, **optional).logits
        return logits


def signature_of(source: Source) -> Signature:
    task, module = source.task, source.module
    if not isinstance(task, ClassificationTask):
        if isinstance(module, TunedModel):
            module = _WordLogits(merged_model(module, "eager")).eval()
        return Signature(module, lambda tokens: {"input_ids": tokens}, ("batch", "length"))
    metadata = {"labels": json.dumps(task.labels)}
    if not isinstance(module, TunedEncoder):
        return Signature(module, _padded, ("batch",), metadata)
    names = input_names(module)

    def masked(tokens: Tensor) -> dict[str, Tensor]:
        return dict(zip(names, (tokens, _is_text(tokens).long(), tokens % 2), strict=False))

    return Signature(_LabelLogits(merged_classifier(module, task, "eager")).eval(), masked, ("batch",), metadata)


def _padded(tokens: Tensor) -> dict[str, Tensor]:
    return {"input_ids": tokens.where(_is_text(tokens), PADDING)}


def _is_text(tokens: Tensor) -> Tensor:
    """Each row is one token shorter than the row before, down to one token."""
    rows, length = tokens.shape
    return torch.arange(length) < (length - torch.arange(rows)).clamp(min=1)[:, None]
