from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmeta.evaluation.fitting import Recipe, fit_from_scratch, personalize
from fedmeta.evaluation.settings import PersonalizationSettings
from fedmeta.runs.preparation import prepare
from fedmeta.tasks.task import ScoredClient, seeded_model
from fedmeta.training.flat import FlatModel
from tests.support import tiny, weights_of

ONE_LAP = Recipe(learning_rate=0.05, batch_size=8, checked_share=0.2, least_steps_per_lap=40, patience=0)
EARLY, LATE = [[3, 4, 5]] * 32, [[6, 7, 8]] * 8
UNSEEN_WORD = 9


@pytest.fixture(scope="module")
def task():
    return prepare(tiny()).plan.task


def fitted(task, **changes):
    model = FlatModel(seeded_model(task, seed=0))
    fit_from_scratch(task, model, np.array(EARLY + LATE, dtype=np.int32), replace(ONE_LAP, **changes))
    return model.module


@pytest.mark.parametrize("averages", [False, True])
def test_a_weight_without_a_gradient_only_decays_and_is_averaged(task, averages):
    latest = mean = 1
    for _ in range(40):
        latest *= 1 - 1 / (2 * 40)
        mean += (latest - mean) / 40
    start = seeded_model(task, seed=0).embedding.weight[UNSEEN_WORD]
    end = fitted(task, decay_laps=2, averages=averages).embedding.weight[UNSEEN_WORD]
    torch.testing.assert_close(end, start * (mean if averages else latest), atol=0, rtol=1e-4)


def test_only_the_closing_laps_learn_the_checked_windows(task):
    late = np.array(LATE, dtype=np.int32)
    assert task.score(fitted(task), ScoredClient(late, late))["first_guesses"] == 0
    assert task.score(fitted(task, closing_laps=2), ScoredClient(late, late))["first_guesses"] == 16


@pytest.mark.parametrize(
    ("windows", "given", "optimizer", "rate"),
    [(499, None, torch.optim.SGD, 0.3), (2000, None, torch.optim.Adam, 0.002), (500, 0.2, torch.optim.SGD, 0.2)],
)
def test_personalization_suits_the_clients_size_unless_a_rate_is_given(task, windows, given, optimizer, rate):
    model, expected = FlatModel(seeded_model(task, seed=0)), seeded_model(task, seed=0)
    settings = PersonalizationSettings(steps=2, learning_rate=given)
    personalize(task, model, np.array(EARLY[:1] * windows, dtype=np.int32), settings)
    for_loop, tokens = optimizer(expected.parameters()), torch.tensor(EARLY[:1])
    for for_loop.param_groups[0]["lr"] in (rate, rate / 2):
        for_loop.zero_grad()
        torch.nn.functional.cross_entropy(expected(tokens[:, :-1])[0], tokens[0, 1:]).backward()
        for_loop.step()
    torch.testing.assert_close(model.weights, weights_of(expected), atol=1e-4, rtol=1e-3)
