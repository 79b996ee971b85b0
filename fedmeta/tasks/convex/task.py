"""Convex tasks: one linear map that starts at zero, and an excess risk that can be computed."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.data.digest import digest
from fedmeta.data.federation.groups import form_generated_groups
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.generated.convex import convex_problems
from fedmeta.tasks.convex.ridge import Vector, penalised_logistic, shrunk_mean
from fedmeta.tasks.task import Batch, Counts, ScoredClient, Task, TaskTables, device_of, mean_over_slots, seeded_model

_AUDITED_DIMENSION = 200


class ConvexTask(Task):
    dimension: int = Field(ge=1)
    unused_keys: ClassVar[Mapping[str, str]] = {
        "model": "its model is one linear map of data.dimension weights",
        "client.adafest": "its model has no embedding table",
        "client.embedding_rows": "its model has no embedding table",
        "client.windows": "each of its records is one window",
    }

    @classmethod
    def load(cls, tables: TaskTables, *, protected: bool, hold_out_clients: bool) -> Federation:
        problems = convex_problems(tables.data)
        groups = form_generated_groups(problems, tables.data, hold_out_clients)
        return Federation(
            name=problems.name,
            generated=True,
            record_unit=problems.record_unit,
            vocabulary=None,
            **groups._asdict(),
            public_text=None,
            fingerprint=digest(problems.fingerprint(), groups),
            store=problems,
            optimum=problems.optimum,
            left_off=problems.clients.clients - sum(map(len, groups)),
        )

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        return cls.model_validate({"dimension": tables.data.dimension})

    @abstractmethod
    def fit_ridge(self, windows: NDArray[np.float32], deviation: float) -> Vector:
        """`deviation` is the prior's, on each weight. There must be at least one window."""

    @abstractmethod
    def excess_risk(self, weights: Tensor, optimum: Tensor, windows: Tensor) -> float:
        """The expected loss of the flat `weights`, less that of `optimum`. `windows` are held-out ones."""

    @abstractmethod
    def _window_losses(self, model: nn.Module, windows: Tensor) -> Tensor:
        """[records, slots, values] to [records, slots]."""

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each record's mean loss over its windows."""
        windows, present = (each.to(device_of(model)) for each in batch)
        return mean_over_slots(self._window_losses(model, windows), present)

    def score(self, model: nn.Module, client: ScoredClient) -> Counts:
        if not len(client.later):
            return {}
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        risk = self.excess_risk(weights, torch.tensor(client.optimum), torch.tensor(client.later))
        return {"clients": 1, "loss": risk}

    def own_baselines(self) -> Mapping[str, Callable[[ScoredClient], nn.Module]]:
        return {"alone": self._alone}

    def _alone(self, client: ScoredClient) -> nn.Module:
        """The prior is given the true optimum's norm, which favours the baseline and needs no tuning."""
        assert client.optimum is not None
        model, deviation = seeded_model(self, seed=0), float(np.sqrt(np.square(client.optimum).mean()))
        if len(client.earlier):
            next(model.parameters()).detach().numpy().flat[:] = self.fit_ridge(client.earlier, deviation)
        return model

    def is_known_independent(self, model: nn.Module) -> bool:
        return True

    def for_audit(self) -> Task:
        return self.model_copy(update={"dimension": _AUDITED_DIMENSION})

    def values_per_window(self) -> int:
        return self.dimension


class QuadraticTask(ConvexTask):
    """A window is a point z, and its loss is `|w - z|^2 / 2`. The model maps the constant 1 to w."""

    kind: Literal["quadratic"] = "quadratic"

    def build_model(self) -> nn.Module:
        return _zero_map(1, self.dimension)

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        return torch.randn(count, self.dimension, generator=random)

    def fit_ridge(self, windows: NDArray[np.float32], deviation: float) -> Vector:
        return shrunk_mean(windows, deviation)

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

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        """With long features and a label of a half, the gradient is large whatever the model predicts."""
        return functional.pad(1e4 * torch.randn(count, self.dimension, generator=random), (0, 1), value=0.5)

    def fit_ridge(self, windows: NDArray[np.float32], deviation: float) -> Vector:
        return penalised_logistic(windows, deviation)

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
