import pytest
import torch

from clients.example_plugins.fedmeta_example_plugins import ShrinkSGD
from fedmeta import FedmetaError
from fedmeta.training.optimizers import OPTIMIZERS
from fedmeta.training.plugins.conformance import check_optimizer


def stepping_by(direction):
    class Broken(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data -= self.defaults["lr"] * direction(parameter.grad)

    return Broken


def shared_momentum():
    buffers = {}
    return lambda gradient: buffers.setdefault(gradient.shape, 0 * gradient).lerp_(gradient + 0.1, 0.01)


@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, ShrinkSGD, "torch.optim:RMSprop"])
def test_a_sound_optimizer_passes(optimizer):
    check_optimizer(optimizer)


def test_options_reach_the_optimizer():
    check_optimizer("sgd", momentum=0.9)
    with pytest.raises(FedmetaError, match=r"'adam-bc'.*floor must be above 0"):
        check_optimizer("adam-bc", floor=0)


@pytest.mark.parametrize(
    ("optimizer", "fault"),
    [
        (stepping_by(torch.neg), "does not lower"),
        (stepping_by(torch.zeros_like), "does not lower"),
        (stepping_by(lambda gradient: gradient / gradient.norm()), "not finite on a zero gradient"),
        (stepping_by(shared_momentum()), "keeps state outside its instance"),
        (stepping_by(lambda gradient: 1 / 0), "ZeroDivisionError"),
        (lambda params, lr: object(), "is not a torch.optim.Optimizer"),
        (torch.optim.LBFGS, "closure"),
    ],
)
def test_a_broken_optimizer_is_rejected_with_the_reason(optimizer, fault):
    with pytest.raises(FedmetaError, match=fault):
        check_optimizer(optimizer)
