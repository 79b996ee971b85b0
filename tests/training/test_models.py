"""Which models can be trained privately, and by which path."""

import pytest
import torch
from torch import nn

from fedmeta.errors import InputError
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.gradients.reference import OpacusSum
from fedmeta.training.gradients.taped import TapedSum
from tests.training.participation import streams, trainer
from tests.training.reference import (
    PATHS,
    ChosenGradients,
    as_records,
    assert_same_vector,
    clipped_sum,
    full_batch,
    language_task,
    loop_sum,
    random_batch,
    random_weights,
)


def altered_task(alter):
    class Altered(NextWordTask):
        def build_model(self):
            model = super().build_model()
            alter(model)
            return model

    return language_task(Altered, embedding=12, hidden=12)


def tie_weights(model):
    model.output.weight = model.embedding.weight


def add_layer_norm(model):
    model.output = nn.Sequential(nn.LayerNorm(12), model.output)


def freeze_embedding(model):
    model.embedding.requires_grad_(False)


def add_padding_row(model):
    model.embedding.padding_idx = 3


def drop_biases(model):
    model.lstm, model.output = nn.LSTM(12, 12, bias=False, batch_first=True), nn.Linear(12, 23, bias=False)


def summer(task, path):
    return choose_clipped_sum(FlatModel(seeded_model(task, 0)), task, path)


def test_the_built_in_model_takes_the_path_asked_for():
    assert [type(summer(language_task(), path)) for path in ("fast", "opacus")] == [DirectSum, OpacusSum]


@pytest.mark.parametrize(
    ("alter", "kind"),
    [
        (tie_weights, OpacusSum),
        (add_layer_norm, TapedSum),
        (freeze_embedding, TapedSum),
        (add_padding_row, TapedSum),
        (drop_biases, DirectSum),
    ],
)
def test_other_models_take_a_path_that_equals_the_loop(alter, kind):
    task = altered_task(alter)
    weights, batch = random_weights(task), random_batch(task, 6, slots=2)
    batch.windows[:, 0, 1] = 3
    assert type(summer(task, "fast")) is kind
    assert_same_vector(clipped_sum(task, weights, batch, 0.1, "fast"), loop_sum(task, weights, batch, 0.1))


def test_the_fast_path_refuses_a_layer_that_runs_twice():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 1)

        def forward(self, inputs):
            return self.layer(self.layer(inputs))

    with pytest.raises(RuntimeError, match="called twice"):
        clipped_sum(ChosenGradients(Twice, inputs=1), torch.ones(2), full_batch([[[1.0, 1.0]]]), 1.0, "fast")


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm1d(3),
        nn.BatchNorm1d(3, affine=False, track_running_stats=False),
        nn.InstanceNorm1d(3, track_running_stats=True),
        nn.Embedding(3, 3, max_norm=1.0),
        nn.Embedding(3, 3, scale_grad_by_freq=True),
    ],
)
def test_a_layer_that_mixes_or_remembers_records_is_refused_by_name(layer, path):
    task = altered_task(lambda model: model.lstm.add_module("culprit", layer))
    with pytest.raises(InputError, match=rf"'lstm\.culprit' \({type(layer).__name__}\)"):
        trainer(task, path=path)


@pytest.mark.parametrize("path", PATHS)
def test_buffers_are_neither_sent_nor_noised(path):
    def add_buffers(model):
        model.register_buffer("positions", torch.arange(5))
        model.register_buffer("scales", torch.ones(5))

    task = altered_task(add_buffers)
    client, start = trainer(task, path=path), random_weights(language_task(embedding=12, hidden=12))
    calibration = Calibration(2, SampledGaussian(1.0, 3, 1.0, 1.0), LocalGaussian(1.0, 1.0))
    assert client.update(start, as_records(random_batch(task, 3)), calibration, streams()).flat.shape == start.shape
    assert not {"positions", "scales"} & set(client.model.layout)
    assert [buffer.tolist() for buffer in client.model.module.buffers()] == [[0, 1, 2, 3, 4], [1] * 5]
