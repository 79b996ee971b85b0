import math

import pytest
import torch

from fedmeta.tasks.convex.task import LogisticTask, QuadraticTask
from fedmeta.tasks.task import Batch
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum
from fedmeta.training.gradients.taped import obstacle_to_taping

QUADRATIC, LOGISTIC = QuadraticTask(dimension=4), LogisticTask(dimension=4)


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def gradient_of(task, weights, window):
    if task is QUADRATIC:
        return weights - window
    return (torch.sigmoid(window[:-1] @ weights) - window[-1]) * window[:-1]


@pytest.mark.parametrize("task", [QUADRATIC, LOGISTIC], ids=lambda task: task.kind)
def test_the_fast_path_sums_the_clipped_closed_form_gradients(task):
    model = FlatModel(task.build_model())
    assert obstacle_to_taping(model.module) is None
    assert model.weights.tolist() == [0] * task.count_parameters()
    model.weights.copy_(draw(4, seed=1))
    windows = draw(11, 4) if task is QUADRATIC else torch.cat([draw(11, 4), draw(11, 1, seed=2) > 0], 1)
    present = torch.arange(11) != 3
    gradients = torch.stack([gradient_of(task, model.weights, window) for window in windows[present]])
    clip = float(gradients.norm(dim=1).median())

    choose_clipped_sum(model, task).accumulate(Batch(windows[:, None], present[:, None]), clip)
    expected = sum(gradient * min(1, clip / gradient.norm()) for gradient in gradients)
    torch.testing.assert_close(model.gradient, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("labels", ["random", "separable"])
def test_the_logistic_ridge_estimate_zeroes_the_penalised_gradient(labels):
    features = draw(30, 4) * torch.tensor([10, 1, 0.1, 0.01])
    windows = torch.cat([features, (draw(30, 1, seed=1) if labels == "random" else features[:, :1]) > 0], 1)
    weights = torch.tensor(LOGISTIC.fit_ridge(windows.numpy(), 0.7))
    gradient = sum(gradient_of(LOGISTIC, weights, window) for window in windows.double())
    torch.testing.assert_close(gradient, -weights / 0.7**2, rtol=0, atol=0.01)


@pytest.mark.parametrize("task", [QUADRATIC, LOGISTIC], ids=lambda task: task.kind)
def test_a_prior_without_width_keeps_the_ridge_estimate_at_zero(task):
    assert not task.fit_ridge(draw(6, 5).numpy(), 0.0).any()


def test_logistic_excess_risk_is_the_mean_divergence_of_the_chances():
    weights, optimum, windows = draw(4, seed=1), draw(4, seed=2).double(), draw(9, 5)
    divergences = []
    for features in windows[:, :-1].double():
        p, q = (1 / (1 + math.exp(-features @ each.double())) for each in (optimum, weights))
        divergences.append(p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q)))
    assert LOGISTIC.excess_risk(weights, optimum, windows) == pytest.approx(sum(divergences) / 9)
    assert 0 <= LOGISTIC.excess_risk(optimum.float(), optimum, windows) < 1e-12
