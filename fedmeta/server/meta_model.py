"""The meta-model and its Reptile step."""

import torch
from torch import Tensor, nn

from fedmeta.scenario.server import ServerSettings
from fedmeta.training.flat import FlatModel


class MetaModel:
    def __init__(self, module: nn.Module, settings: ServerSettings, rounds: int) -> None:
        self.model, self._settings, self._rounds = FlatModel(module), settings, rounds
        self._learning_rate = float(settings.learning_rate)
        self._weights = nn.Parameter(self.model.weights)
        self._weights.grad = self.model.gradient
        # Making a torch optimizer costs seconds of imports and 100 MB, which plain SGD can do without.
        self._optimizer: torch.optim.Optimizer | None = None
        if settings.optimizer == "adam":
            self._optimizer = torch.optim.Adam([self._weights])
        elif settings.momentum:
            self._optimizer = torch.optim.SGD([self._weights], momentum=settings.momentum)

    def step(self, round_: int, mean_update: Tensor) -> None:
        """Reptile: `phi - mean(theta)`, which is minus the mean update, is the optimizer's gradient."""
        learning_rate = self._learning_rate * self._settings.decay(round_, self._rounds)
        if self._optimizer is None:
            self.model.weights.add_(mean_update, alpha=learning_rate)
            return
        torch.neg(mean_update, out=self.model.gradient)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {"weights": self.model.weights, **(self._optimizer.state[self._weights] if self._optimizer else {})}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.model.weights.copy_(state["weights"])
        if self._optimizer is not None:
            own = {name: value.clone() for name, value in state.items() if name != "weights"}
            self._optimizer.state[self._weights] = own
