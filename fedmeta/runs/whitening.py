"""`server.whitening`: when a run can have it, and its fit to the public text."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.kernels.devices import CPU
from fedmeta.kernels.threads import one_thread
from fedmeta.scenario.schema import Scenario
from fedmeta.server.meta_model import WhiteningFit
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import Batch, Task, whole_batch
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.whitening import Whitening

_WINDOWS = 1500


def with_whitening(scenario: Scenario, federation: Federation) -> Scenario:
    """With its default. Raises `InputError` if it is asked for and cannot be had."""
    obstacle = _obstacle(scenario, federation)
    if obstacle and scenario.server.whitening:
        raise InputError(f"server.whitening needs {obstacle}")
    if obstacle or scenario.privacy.shared != "task_global" or not scenario.model.warm_start:
        return scenario
    return scenario.model_copy(update={"server": scenario.server.with_defaults({"whitening": True})})


def whitening_fit(scenario: Scenario, task: Task, federation: Federation) -> WhiteningFit | None:
    if not scenario.server.whitening:
        return None
    assert federation.public_text is not None
    assert isinstance(task, NextWordTask)
    windows = federation.public_text.windows
    word_counts = np.bincount(windows[:, :-1][windows[:, 1:] >= 0], minlength=task.vocabulary)
    sample = whole_batch(torch.tensor(windows[:: -(-len(windows) // _WINDOWS)])[:, None])
    return partial(_fit, task, sample, word_counts)


def _fit(task: Task, public: Batch, word_counts: NDArray[Any], model: FlatModel) -> Whitening:
    with one_thread():
        return Whitening.fitted(DirectSum(model, task, CPU).inputs_on(public), word_counts, model.layout)


def _obstacle(scenario: Scenario, federation: Federation) -> str | None:
    if not scenario.trains_the_lstm or scenario.simulation.gradients != "fast":
        return 'the built-in LSTM, with simulation.gradients = "fast"'
    if not scenario.client.sends_its_gradient:
        return "one step of plain sgd on the whole model"
    return None if federation.public_text else "public text"
