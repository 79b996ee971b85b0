"""The base of a user's own task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


class TableTask(ABC):
    """A learning problem in which each row of a file is one example. It is made with `task.options` as keywords."""

    columns: Sequence[str]
    """The columns that `encode` reads. In a table without a header row they are positions, such as "2"."""

    @abstractmethod
    def encode(self, row: Mapping[str, str]) -> ArrayLike | None:
        """The example's numbers, which must depend on this row alone. None leaves the row out."""

    @abstractmethod
    def made_up_examples(self, count: int, random: torch.Generator) -> Tensor:
        """Random ones, with the shape and type of real ones. The model's trials and the audit run on them."""

    @abstractmethod
    def build_model(self) -> nn.Module:
        """A new model, initialised from torch's global generator."""

    @abstractmethod
    def losses(self, model: nn.Module, examples: Tensor) -> Tensor:
        """One loss for each example."""

    def scores(self, model: nn.Module, examples: Tensor) -> Mapping[str, Tensor]:
        """Further measures by name, each with one value for each example."""
        return {}

    def baselines(self) -> Mapping[str, Callable[[Tensor], nn.Module]]:
        """Further baselines by name. Each makes a model from one client's earlier examples."""
        return {}
