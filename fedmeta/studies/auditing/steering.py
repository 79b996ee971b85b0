"""How an attacker watches a client's steps, and chooses where they end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from torch import Tensor
from torch.nn.utils import parameters_to_vector

from fedmeta.training.plugins.finding import Plugin, Plugins

Steer = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class SteeredPlugins(Plugins):
    """`steer` sees each privatised gradient and may replace the weights after the step.

    Any optimizer may do both, so the guarantee has to hold for this one. torch's step hooks would not do: they
    fire again for an optimizer inside another.
    """

    steer: Steer = field(kw_only=True)

    def optimizer(self, name: str) -> Plugin:
        factory = super().optimizer(name)

        @wraps(factory, updated=())
        def make(parameters: list[Any], **options: Any) -> Any:
            optimizer = factory(list(parameters), **options)
            own_step = optimizer.step

            def step() -> None:
                steered = self.steer(parameters_to_vector(each.grad.to_dense() for each in parameters))
                own_step()
                if steered is not None:
                    pieces = steered.split([each.numel() for each in parameters])
                    for parameter, values in zip(parameters, pieces, strict=True):
                        parameter.data.copy_(values.view_as(parameter))

            optimizer.step = step
            return optimizer

        return make
