"""Picks the implementation of the clipped sum that can serve a model."""

from typing import Literal, Protocol

from torch import nn

from fedmeta.errors import InputError
from fedmeta.models.task import Batch, Task
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.fused import FusedSum, obstacle_to_fusing
from fedmeta.training.gradients.terms import KeptRows
from fedmeta.training.plugins.clipping import ClippingRule

GradientPath = Literal["fast", "opacus"]


class ClippedSum(Protocol):
    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        """Add each record's gradient to the model's, scaled to a norm of at most `clip` over all parameters.

        A record whose gradient is not finite adds nothing. Rows that are not kept are zeroed before the clip.
        """


def choose_clipped_sum(
    model: FlatModel, task: Task, preferred: GradientPath = "fast", rule: ClippingRule | None = None
) -> ClippedSum:
    refuse_unprivate_layers(model.module)
    if preferred == "fast" and obstacle_to_fusing(model.module) is None:
        return FusedSum(model, task, rule)
    # Importing Opacus takes seconds, in every worker.
    from fedmeta.training.gradients.reference import OpacusSum

    return OpacusSum(model, task, rule)


def refuse_unprivate_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            cause = "mixes the records of a batch"
        elif getattr(layer, "track_running_stats", False):
            cause = "keeps statistics of the records it has seen"
        elif isinstance(layer, nn.Embedding | nn.EmbeddingBag) and (layer.max_norm or layer.scale_grad_by_freq):
            cause = "changes its rows or gradients by what the whole batch holds"
        else:
            continue
        raise InputError(f"the layer {name!r} ({type(layer).__name__}) {cause}, so it cannot be trained privately")
