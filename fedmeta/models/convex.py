"""Convex tasks: one linear map that starts at zero, and an excess risk that can be computed."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.models.task import Batch, device_of
from fedmeta.settings import Settings


class ConvexTask(Settings):
    dimension: int = Field(ge=1)

    @abstractmethod
    def build_model(self) -> nn.Module:
        """A new model, at zero."""

    @abstractmethod
    def excess_risk(self, weights: Tensor, optimum: Tensor, windows: Tensor) -> float:
        """The expected loss of the flat `weights`, less that of `optimum`. `windows` are held-out ones."""

    @abstractmethod
    def _window_losses(self, model: nn.Module, windows: Tensor) -> Tensor:
        """[records, slots, values] to [records, slots]."""

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each record's mean loss over its windows."""
        windows, present = (each.to(device_of(model)) for each in batch)
        return self._window_losses(model, windows).where(present, 0).sum(1) / present.sum(1).clamp(min=1)

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        return {}

    def count_parameters(self) -> int:
        return self.dimension

    def values_per_window(self) -> int:
        return self.dimension


class QuadraticTask(ConvexTask):
    """A window is a point z, and its loss is `|w - z|^2 / 2`. The model maps the constant 1 to w."""

    kind: Literal["quadratic"] = "quadratic"

    def build_model(self) -> nn.Module:
        return _zero_map(1, self.dimension)

    def excess_risk(self, weights: Tensor, optimum: Tensor, windows: Tensor) -> float:
        return float((weights.double() - optimum).square().sum() / 2)

    def _window_losses(self, model: nn.Module, windows: Tensor) -> Tensor:
        estimates = model(windows.new_ones(*windows.shape[:2], 1))
        return functional.mse_loss(estimates, windows, reduction="none").sum(2) / 2


class LogisticTask(ConvexTask):
    """A window is the features and then a label of 0 or 1. The model maps features to the label's logit."""

    kind: Literal["logistic"] = "logistic"

    def build_model(self) -> nn.Module:
        return _zero_map(self.dimension, 1)

    def excess_risk(self, weights: Tensor, optimum: Tensor, windows: Tensor) -> float:
        """The mean divergence from the true chances to the model's. The drawn labels would only add noise."""
        features = windows[:, :-1].double()
        logits, true_logits = features @ weights.double(), features @ optimum
        chances = true_logits.sigmoid()
        loss, least = (
            functional.binary_cross_entropy_with_logits(each, chances, reduction="none")
            for each in (logits, true_logits)
        )
        # Only rounding can take a divergence below zero.
        return float((loss - least).clamp(min=0).mean())

    def _window_losses(self, model: nn.Module, windows: Tensor) -> Tensor:
        logits = model(windows[..., :-1]).squeeze(2)
        return functional.binary_cross_entropy_with_logits(logits, windows[..., -1], reduction="none")


def _zero_map(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
