"""The built-in client optimizers. Like a plug-in, each sees only privatised gradients."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

_DEFAULT_FLOOR_OVER_NOISE = 0.1
_LEAST_FLOOR = 1e-16


class SignSGD(Optimizer):
    """Steps by the learning rate against the sign of each coordinate."""

    def __init__(self, params: ParamsT, lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for parameter, gradient, rate in _with_gradients(self):
            parameter.add_(gradient.sign(), alpha=-rate)


class AdamBC(Optimizer):
    """Adam with the noise's variance taken out of its second moment, down to `floor`.

    Left out, the floor is a tenth of that variance: the difference is often below zero by chance.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        noise_deviation: float,
        betas: tuple[float, float] = (0.9, 0.999),
        floor: float | None = None,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas) or (floor is not None and floor <= 0):
            raise ValueError("betas must be two numbers from 0 to below 1, and floor must be above 0")
        super().__init__(params, {"lr": lr})
        self._betas, self._variance, self._steps = betas, noise_deviation**2, 0
        self._floor = floor or max(_DEFAULT_FLOOR_OVER_NOISE * self._variance, _LEAST_FLOOR)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        self._steps += 1
        first_beta, second_beta = self._betas
        for parameter, gradient, rate in _with_gradients(self):
            state = self.state[parameter]
            if not state:
                state.update(first=torch.zeros_like(parameter), second=torch.zeros_like(parameter))
            state["first"].lerp_(gradient, 1 - first_beta)
            state["second"].mul_(second_beta).addcmul_(gradient, gradient, value=1 - second_beta)
            signal = (state["second"] / (1 - second_beta**self._steps)).sub_(self._variance).clamp_(min=self._floor)
            parameter.addcdiv_(state["first"], signal.sqrt_(), value=-rate / (1 - first_beta**self._steps))


def _with_gradients(optimizer: Optimizer) -> Iterator[tuple[Tensor, Tensor, float]]:
    for group in optimizer.param_groups:
        yield from ((each, each.grad, group["lr"]) for each in group["params"] if each.grad is not None)


OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "sgd": torch.optim.SGD,
    "signsgd": SignSGD,
    "adam": partial(torch.optim.Adam, fused=True),
    "adam-bc": AdamBC,
}
