import pytest
import torch

from fedmeta.models.settings import ModelSettings
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import seeded_model


def fresh_model(vocabulary, layers=1):
    settings = ModelSettings(embedding=16, hidden=48, predicted_words=50, layers=layers)
    return seeded_model(NextWordTask(model=settings, vocabulary=vocabulary, window=10), seed=0)


@pytest.mark.parametrize("vocabulary", [100, 50_000])
def test_untrained_words_predict_nearly_alike(vocabulary):
    logits = fresh_model(vocabulary)(torch.arange(100)[:, None])
    assert 0 < logits.std(0).mean() < 0.03


@pytest.mark.parametrize("vocabulary", [1000, 50_000])
def test_the_embedding_has_the_largest_share_of_a_gradient(vocabulary):
    model, tokens = fresh_model(vocabulary), torch.arange(11)
    torch.nn.functional.cross_entropy(model(tokens[None, :-1])[0], tokens[1:]).backward()
    norms = {name: parameter.grad.norm() for name, parameter in model.named_parameters()}
    assert max(norms, key=norms.get) == "embedding.weight"


def test_later_layers_pass_a_words_signal_on():
    one, three = (fresh_model(1000, layers)(torch.arange(100)[:, None]).std(0).mean() for layers in (1, 3))
    assert 0.7 < three / one < 1.4
