"""One example for each of fedmeta's plug-in points. Neither needs to import fedmeta."""

import math

import torch
from torch.optim.optimizer import ParamsT


class ShrinkSGD(torch.optim.Optimizer):
    """SGD that first moves each coordinate of the gradient toward zero, by a multiple of the noise."""

    def __init__(self, params: ParamsT, lr: float, noise_deviation: float, shrink: float = 0.5) -> None:
        super().__init__(params, {"lr": lr, "threshold": shrink * noise_deviation})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] * torch.nn.functional.softshrink(parameter.grad, group["threshold"])


def automatic_clipping(norms: dict[str, float], clip: float, stability: float = 0.01) -> float:
    """Scale every record's gradient to nearly the bound, small ones too (Bu et al. 2023)."""
    return clip / (math.hypot(*norms.values()) + stability)
