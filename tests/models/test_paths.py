"""Users' models: which path each takes, that it equals a plain loop, and which are refused."""

import warnings

import pytest
import torch
from torch import nn

from fedmeta.errors import InputError
from fedmeta.models.parts import untrained_tensors
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum, choose_path
from fedmeta.training.gradients.layers import Gain
from fedmeta.training.plugins.clipping import ClippingRule
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.models import zoo
from tests.training.participation import streams
from tests.training.reference import (
    as_records,
    assert_same_vector,
    clipped_sum,
    loop_sum,
    random_batch,
    random_weights,
    select,
)

TRANSFORMER = {"name": "transformer", "embedding": 8, "hidden": 12, "layers": 2}


def task_of(model, window=4):
    return NextWordTask(model=model if isinstance(model, dict) else {"name": model}, vocabulary=23, window=window)


def choice_for(model, preferred="fast"):
    return choose_path(seeded_model(task_of(model), 0), task_of(model), preferred)


@pytest.mark.parametrize(
    ("model", "path", "reason"),
    [
        (TRANSFORMER, "fast", "knows all"),
        (zoo.perceptron, "fast", "knows all"),
        (zoo.stacked_lstm, "fast", "knows all"),
        (zoo.Frozen, "fast", "knows all"),
        (zoo.Unused, "fast", "no loss in a trial used 'spare'"),
        (zoo.Discarded, "loop", "got no gradient"),
        (zoo.OnlyForRareInput, "loop", "'middle.weight', which got no gradient"),
        (
            zoo.with_positions(lambda model, states, places: states + model.positions(places).to(states)),
            "loop",
            "trial",
        ),
        (zoo.OnlyForOneWord, "loop", "in a trial"),
        (zoo.Scaled, "opacus", "parameters outside its layers"),
        (zoo.OnlyForTheStart, "loop", "in a trial"),
        (zoo.gru, "opacus", "'middle' is a GRU"),
        (zoo.Tied, "opacus", "tied weights"),
        (zoo.Twice, "opacus", "'middle' is called twice"),
        (zoo.encoder, None, "'middle.self_attn' is a MultiheadAttention"),
        (zoo.BorrowedWeight, "loop", "another gradient for"),
        (zoo.SharedPositions, "fast", "knows all"),
        (zoo.PositionsFirst, "loop", "'middle' does not have the records"),
    ],
)
@pytest.mark.slow
def test_a_model_takes_the_quickest_path_that_equals_a_loop(model, path, reason):
    task, choice = task_of(model), choice_for(model)
    assert choice.path == path or (path is None and choice.path != "fast")
    assert reason in choice.reason
    weights, batch = random_weights(task), random_batch(task, 4, slots=2)
    assert_same_vector(clipped_sum(task, weights, batch, 0.1, "fast"), loop_sum(task, weights, batch, 0.1), 5e-4)


@pytest.mark.parametrize("way", zoo.POSITIONS)
@pytest.mark.parametrize(("window", "records", "slots"), [(4, 3, 2), (8, 8, 1)])
@pytest.mark.slow
def test_positions_that_are_looked_up_once_take_the_fast_path(way, window, records, slots):
    task = task_of(zoo.with_positions(zoo.POSITIONS[way]), window)
    assert choose_path(seeded_model(task, 0), task).path == "fast"
    weights, batch = random_weights(task), random_batch(task, records, slots)
    assert_same_vector(clipped_sum(task, weights, batch, 0.1, "fast"), loop_sum(task, weights, batch, 0.1), 5e-4)


@pytest.mark.slow
def test_a_parameter_without_axes_sets_off_no_warning():
    task = task_of(zoo.Scaled)
    with warnings.catch_warnings(record=True, action="always") as shown:
        clipped_sum(task, random_weights(task), random_batch(task, 4), 0.1, "opacus")
    assert [str(each.message) for each in shown if not issubclass(each.category, DeprecationWarning)] == []


def test_the_transformer_has_the_same_sum_through_opacus():
    task = task_of(TRANSFORMER)
    assert choice_for(TRANSFORMER, "opacus").path == "opacus"
    weights, batch = random_weights(task), random_batch(task, 5)
    assert_same_vector(*(clipped_sum(task, weights, batch, 0.1, path) for path in ("fast", "opacus")), 5e-4)


def test_the_transformer_never_falls_back_to_opacus_which_a_site_must_not_use(monkeypatch):
    monkeypatch.setattr(Gain, "input_gradient", lambda layer: 2 * layer._gradient.numpy())
    choice = choice_for(TRANSFORMER)
    assert choice.path == "loop"
    assert "the fast path gave another gradient" in choice.reason


def test_the_transformer_does_not_see_later_words():
    task = task_of(TRANSFORMER)
    model = seeded_model(task, 0)
    nn.utils.vector_to_parameters(random_weights(task), model.parameters())
    first, second = model(torch.tensor([[1, 2, 3, 4], [1, 2, 9, 4]]))
    assert (first - second).abs().amax(1).gt(1e-5).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("model", "window"),
    [
        (TRANSFORMER | {"embedding": 15, "heads": 3, "hidden": 9, "layers": 8}, 10),
        (TRANSFORMER | {"embedding": 7, "heads": 1, "layers": 6}, 10),
        (TRANSFORMER | {"embedding": 34, "heads": 2, "layers": 4}, 7),
        (zoo.OddAttention, 10),
        (zoo.with_positions(zoo.POSITIONS["projected"]), 8),
    ],
)
@pytest.mark.slow
def test_under_hostile_weights_one_more_record_moves_the_sum_by_one_clip(model, window):
    task = task_of(model, window)
    weights, batch = random_weights(task, scale=30.0), random_batch(task, 33)
    with_first, without = (clipped_sum(task, weights, select(batch, slice(i, None)), 1.0, "fast") for i in (0, 1))
    assert without.norm() > 1
    assert (with_first - without).norm() <= 1 + 1e-4


def test_in_a_loop_a_record_can_neither_fail_aloud_nor_write_to_the_weights():
    failures, task = [], task_of(zoo.TroubledByOneWord)
    plugins = Plugins((task.model.name,))
    trainer = Trainer(task, TrainingSettings(), "loop", plugins, on_failure=failures.append)
    weights, batch = random_weights(task), random_batch(task, 3)
    batch.windows.clamp_(max=10)[1] = zoo.TroubledByOneWord.WORD
    calibration = Calibration(1, SampledGaussian(1.0, 1, 0.1, 0.0))
    update = trainer.update(weights, as_records(batch), calibration, streams()).flat
    assert_same_vector(-update, loop_sum(task, weights, select(batch, [0, 2]), 0.1), 1e-3)
    assert [str(each) for each in failures] == ["that word"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (zoo.batch_norm, r"'middle' \(BatchNorm1d\) mixes the records"),
        (zoo.sequence_first, r"'middle' \(LSTM\) mixes the records.*batch_first=True"),
        (zoo.with_layer(zoo.Centre), r"'middle' \(Centre\) mixes the records"),
        (zoo.CentredInForward, r"own forward \(CentredInForward\) mixes the records"),
        (zoo.with_layer(zoo.Remember), r"'middle' \(Remember\) keeps statistics"),
        (zoo.with_layer(zoo.Jitter), r"'middle' \(Jitter\) draws random numbers"),
        (zoo.Renormalised, r"'words' \(Embedding\).*changes its weights"),
        (zoo.ScaledByTheStarts, "mixes the records"),
        (zoo.LastPositionOnly, r"returned \[5, 23\], not logits of shape \[5, 4, 23\]"),
        (zoo.with_layer(lambda: nn.Linear(3, 3)), "failed in the layer 'middle'"),
        (lambda vocabulary: 1 / 0, "failed with ZeroDivisionError"),
        (lambda vocabulary: None, "returned a NoneType"),
        (lambda vocabulary: zoo.Between(vocabulary).double(), "'words.weight'.*not float32"),
        (lambda vocabulary: zoo.Between(vocabulary).requires_grad_(False), "no parameter to train"),
    ],
)
def test_a_model_that_cannot_be_trained_privately_is_refused_with_the_cause(model, message):
    with pytest.raises(InputError, match=message):
        choice_for(model)


def test_what_is_not_trained_is_the_same_for_every_seed():
    first, second = (seeded_model(task_of(zoo.Frozen), seed) for seed in (0, 7))
    torch.testing.assert_close(untrained_tensors(first), untrained_tensors(second), rtol=0, atol=0)
    assert not torch.equal(first.head.weight, second.head.weight)


@pytest.mark.parametrize("model", [TRANSFORMER, zoo.Frozen, zoo.Tied])
def test_parameters_are_counted_as_they_are_trained(model):
    assert task_of(model).count_parameters() == len(random_weights(task_of(model)))


def test_a_name_that_no_host_has_resolved_imports_nothing():
    with pytest.raises(InputError, match="factory was not given"):
        task_of("tests.models.zoo:perceptron").build_model()


def test_a_clipping_rule_sees_an_unused_layer_as_it_does_in_the_loop():
    task, sums = task_of(zoo.Unused), []
    rule = ClippingRule("even", lambda norms, clip: 1e-3 / len(norms), {}, print)
    for path in ("fast", "loop"):
        model = FlatModel(seeded_model(task, 0))
        choose_clipped_sum(model, task, path, rule).accumulate(random_batch(task, 3), 1.0)
        sums.append(model.gradient.double())
    assert_same_vector(*sums, 5e-4)
