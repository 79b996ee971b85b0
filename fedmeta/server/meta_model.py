"""The meta-model and its Reptile step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedmeta.server.settings import ServerSettings
from fedmeta.training.flat import FlatModel
from fedmeta.training.whitening import Whitening

WhiteningFit = Callable[[FlatModel], Whitening]
"""It reads the weights and public text alone."""


class MetaModel:
    def __init__(
        self, module: nn.Module, settings: ServerSettings, rounds: int, whiten: WhiteningFit | None = None
    ) -> None:
        self._whiten = whiten
        self.model, self._settings, self._rounds = FlatModel(module), settings, rounds
        self._learning_rate = float(settings.learning_rate)
        weights = nn.Parameter(self.model.weights)
        weights.grad = self.model.gradient
        # Making a torch optimizer costs seconds of imports and 100 MB, which plain SGD can do without.
        self._optimizer: torch.optim.Optimizer | None = None
        # torch would make these at its first step. Made here, they are in every checkpoint, and a missing one shows.
        own: dict[str, Tensor] = {}
        if settings.optimizer == "adam":
            self._optimizer = torch.optim.Adam([weights], betas=settings.betas)
            own = {"step": torch.tensor(0.0), **{name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}}
        elif settings.momentum:
            self._optimizer = torch.optim.SGD([weights], momentum=settings.momentum)
            own = {"momentum_buffer": torch.zeros_like(weights)}
        if self._optimizer is not None:
            self._optimizer.state[weights] = own
        self.state = {"weights": self.model.weights, **own}
        """The tensors that a step changes, all in place."""

    def whitening(self) -> Tensor | None:
        """The coordinates of the next round's updates."""
        return self._whiten(self.model).flat if self._whiten else None

    def step(self, round_: int, mean_update: Tensor) -> None:
        """Reptile: `phi - mean(theta)`, which is minus the mean update, is the optimizer's gradient."""
        if self._whiten is None:
            self._descend(round_, mean_update)
            return
        whitening, weights = self._whiten(self.model), self.model.weights
        before = weights.clone()
        weights.zero_()
        self._descend(round_, mean_update)
        whitening.to_weights(weights)
        weights.add_(before)

    def _descend(self, round_: int, mean_update: Tensor) -> None:
        learning_rate = self._learning_rate * self._settings.decay(round_, self._rounds)
        if self._optimizer is None:
            self.model.weights.add_(mean_update, alpha=learning_rate)
            return
        torch.neg(mean_update, out=self.model.gradient)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
