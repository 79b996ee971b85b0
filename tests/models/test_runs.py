"""Whole runs with the transformer, a user's model and saved weights."""

import re
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fedmeta
from fedmeta import InputError
from fedmeta.runs.preparation import prepare
from fedmeta.training.gradients.layers import Gain
from tests.models import zoo
from tests.plugins.conftest import forgotten_imports  # noqa: F401
from tests.support import run_tiny, tiny, weights_of

OWN = {"model.embedding": None, "model.hidden": None}
LEARNING = {
    "data.clients": 60,
    "data.records": 32,
    "client.nominal_records": 32,
    "client.batch_size": 32,
    "client.steps": 1,
    "client.learning_rate": 10.0,
    "privacy.task_global.noise_multiplier": 0.3,
    "server.rounds": 12,
    "evaluation.clients": 6,
    "evaluation.steps": 0,
}
STILL = {"server.rounds": 1, "server.learning_rate": 1e-30}


@pytest.mark.parametrize("model", [{"model.name": "Transformer"}, OWN | {"model.name": zoo.Frozen}])
@pytest.mark.slow
def test_a_model_learns_and_loads_again(tmp_path, model):
    untrained, trained = (run_tiny(tmp_path / str(i), LEARNING | model | each) for i, each in enumerate((STILL, {})))
    assert trained.metrics["perplexity"]["meta"] < 0.9 * untrained.metrics["perplexity"]["meta"]
    assert trained.metrics["gradients"]["path"] == "fast"
    loaded = fedmeta.load_model(trained.folder, factory=zoo.Frozen)
    torch.testing.assert_close(loaded.state_dict(), trained.model.state_dict(), rtol=0, atol=0)


def test_a_run_says_so_when_the_transformer_fails_its_trial(monkeypatch):
    monkeypatch.setattr(Gain, "input_gradient", lambda layer: 2 * layer._gradient.numpy())
    path, reason = prepare(tiny({"model.name": "transformer"})).model.gradients
    assert path == "loop"
    assert "the fast path gave another gradient" in reason


@pytest.mark.slow
def test_the_manuals_factory_is_found_beside_the_scenario_by_rays_workers(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    code, table = (re.search(rf"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("python", "toml"))
    (tmp_path / "my_model.py").write_text(code)
    (tmp_path / "scenario.toml").write_text(table)
    small = {"data.clients": 30, "data.vocabulary": 50, "evaluation.clients": 2, "evaluation.baselines": ["alone"]}
    result = fedmeta.run(tmp_path / "scenario.toml", overrides=small | {"simulation.workers": 1}, out=tmp_path / "run")
    assert result.model[0].weight.shape == (50, 48)
    assert result.metrics["accuracy"]["alone"] is not None
    with pytest.raises(InputError, match=r"'my_model:build' is not built in, and its factory was not given"):
        fedmeta.load_model(result.folder)


def test_a_run_says_why_it_goes_through_opacus(tmp_path):
    gradients = run_tiny(tmp_path, OWN | {"model.name": zoo.gru}).metrics["gradients"]
    assert gradients == {"path": "opacus", "reason": "the layer 'middle' is a GRU"}


def test_a_model_that_sees_later_words_gets_a_warning():
    def warned(model):
        return any("later words" in each for each in prepare(tiny(OWN | {"model.name": model})).warnings)

    assert warned(zoo.encoder)
    assert not warned(zoo.stacked_lstm)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (OWN | {"model.name": zoo.sequence_first}, "'middle' .LSTM. mixes"),
        (OWN | {"model.name": "no_such_module:build"}, "import of the model 'no_such_module:build'"),
        (OWN | {"model.name": zoo.perceptron, "model.options.width": 10**5}, "the limit is 500,000,000"),
        (OWN | {"model.name": zoo.perceptron, "model.options.depth": 2}, "unexpected keyword argument 'depth'"),
        (OWN | {"model.name": zoo.perceptron, "client.embedding_rows": 3}, "named `embedding`"),
        ({"model.name": zoo.perceptron}, "model.embedding is for the built-in models"),
        ({"model.name": "gru"}, "the choices are lstm, transformer"),
        ({"model.name": "transformer", "model.heads": 3}, "cannot share evenly"),
        ({"model.name": "transformer", "model.embedding": 8192, "model.layers": 32}, "the limit is"),
    ],
)
def test_a_bad_model_is_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run_tiny(tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_tiny(tmp_path_factory.mktemp("first"))


def test_a_run_starts_from_a_run_folder_and_counts_it(first, tmp_path):
    second = run_tiny(tmp_path, STILL | {"model.weights": str(first.folder), "seed": 1})
    assert torch.equal(weights_of(second.model), weights_of(first.model))
    assert len(second.guarantees.ancestors) == 1
    assert str(first.folder).encode() not in (tmp_path / "model.safetensors").read_bytes()


def test_a_run_starts_from_tied_weights_as_safetensors_saves_them(first, tmp_path):
    model = zoo.Tied(first.model.embedding.num_embeddings)
    safetensors.torch.save_model(model, tmp_path / "start.safetensors")
    changes = OWN | STILL | {"model.name": zoo.Tied, "model.weights": str(tmp_path / "start.safetensors")}
    assert torch.equal(weights_of(run_tiny(tmp_path / "run", changes).model), weights_of(model))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("output.bias"), "lacks 'output.bias'"),
        (lambda state: state.update(extra=torch.ones(1)), "has 'extra', which the model lacks"),
        (lambda state: state.update({"output.bias": torch.ones(3)}), r"'output.bias' is \[3\]"),
        (lambda state: state["output.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(first, tmp_path, spoil, message):
    state = {name: values.clone() for name, values in first.model.state_dict().items()}
    spoil(state)
    safetensors.torch.save_file(state, tmp_path / "start.safetensors")
    with pytest.raises(InputError, match=message):
        prepare(tiny({"model.weights": str(tmp_path / "start.safetensors")}))


def test_a_pickle_other_tokens_and_other_frozen_values_are_refused(first, tmp_path):
    torch.save(first.model.state_dict(), tmp_path / "model.pt")
    safetensors.torch.save_model(zoo.Frozen(first.model.embedding.num_embeddings), tmp_path / "frozen.safetensors")
    for changes, message in [
        ({"model.weights": str(tmp_path / "model.pt")}, "pickle"),
        ({"model.weights": str(tmp_path / "missing")}, "cannot read"),
        ({"model.weights": str(first.folder), "data.vocabulary": 50}, "other tokens"),
        (OWN | {"model.weights": str(tmp_path / "frozen.safetensors"), "model.name": zoo.Frozen}, "let the factory"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(tiny(changes))


def test_only_what_trains_is_saved_and_another_base_is_refused(tmp_path):
    def build(vocabulary, scale=1):
        model = torch.nn.Sequential(torch.nn.Embedding(vocabulary, 6), torch.nn.Linear(6, vocabulary))
        model[0].requires_grad_(False).weight.mul_(scale)
        return model

    def other(vocabulary):
        return build(vocabulary, scale=-1)

    trained = run_tiny(tmp_path / "run", OWN | {"model.name": build})
    assert safetensors.torch.load_file(trained.folder / "model.safetensors").keys() == {"1.weight", "1.bias"}
    assert weights_of(fedmeta.load_model(trained.folder, factory=build)).equal(weights_of(trained.model))
    with pytest.raises(fedmeta.InputError, match=r"frozen '0\.weight'"):
        fedmeta.load_model(trained.folder, factory=other)
    with pytest.raises(fedmeta.InputError, match=r"frozen '0\.weight'"):
        run_tiny(tmp_path / "next", OWN | {"model.name": other, "model.weights": str(trained.folder)})


def test_scoring_builds_its_model_once_however_often_it_scores(tmp_path):
    def builds(name, scoring):
        built = []
        run_tiny(tmp_path / name, OWN | scoring | {"model.name": lambda v: built.append(1) or zoo.perceptron(v)})
        return len(built)

    assert (
        builds("often", {"evaluation": {"clients": 4, "every": 1, "baselines": ["alone"]}}) == builds("never", {}) + 1
    )
