import pytest
import torch
from torch import nn

import fedmeta
from fedmeta.errors import InputError
from tests.classification.notes import LABELS, encoding, notes, scenario_on
from tests.pretrained.bases import write_base
from tests.pretrained.test_runs import Interrupting
from tests.support import weights_of

OWN_NOISE = {"privacy.secure_aggregation": False}


def run_on(folder, rows=None, changes=None, name="run", **options):
    return fedmeta.run(scenario_on(folder, rows, changes), out=folder / name, **options)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lstm", "encoder"])
@pytest.mark.parametrize("multiple", [False, True])
def test_a_private_classifier_learns_what_the_words_tell(tmp_path, encoder_of, model, multiple):
    changes = {
        "task.multiple": multiple,
        "client.nominal_records": 260,
        "evaluation.records": 20,
        "server.rounds": None,
    }
    changes |= encoding(encoder_of("bert")) if model == "encoder" else {}
    scores = run_on(tmp_path, notes(each=300, multiple=multiple), changes | {"evaluation.passes": None}).metrics
    # The tiny encoder is random, and so has more to learn.
    assert scores["auc"]["meta"] > (0.85 if model == "lstm" else 0.6)
    assert scores["loss"]["personalized"] < scores["loss"]["majority"]
    assert model == "encoder" or scores["accuracy"]["personalized"] > scores["accuracy"]["majority"] + 0.1
    assert scores["accuracy"]["alone"] is not None
    assert model == "lstm" or scores["auc"]["pretrained"] > 0.6


@pytest.mark.parametrize(
    "changes",
    [
        OWN_NOISE | {"privacy.protect": ["task_global", "local", "global"]},
        {"privacy.protect": ["global"], "client.steps": 2},
        OWN_NOISE | {"privacy.protect": []},
        OWN_NOISE | {"client.optimizer": "torch.optim:RMSprop", "client.steps": 2},
        OWN_NOISE | {"client.adafest": {}, "model.tune": "embedding"},
    ],
    ids=str,
)
@pytest.mark.parametrize("model", ["lstm", "encoder"])
def test_every_guarantee_and_optimizer_trains_a_model_that_loads_again(tmp_path, encoder_of, model, changes):
    changes = encoding(encoder_of("bert")) | changes if model == "encoder" else changes | {"model.tune": None}
    run, tokens = run_on(tmp_path, None, changes | {"evaluation.baselines": []}), torch.tensor([[0, 5, 6, 2, -1]])
    assert fedmeta.load_model(run.folder)(tokens).equal(run.model(tokens))
    assert run.model(tokens).shape == (1, 3)
    assert run.model(tokens).std() > 0


def test_the_summary_has_each_sites_figures_and_a_confusion_matrix(tmp_path):
    summary = run_on(tmp_path).metrics
    matrix = torch.tensor(summary["confusion"]["personalized"])
    assert summary["labels"] == LABELS
    assert matrix.sum() == summary["scored_words"] == sum(each["scored_words"] for each in summary["scored_clients"])
    assert matrix.trace() / matrix.sum() == pytest.approx(summary["accuracy"]["personalized"])
    assert [site["auc"].keys() for site in summary["scored_clients"]] == [
        {"meta", "personalized", "alone", "majority"}
    ] * 4
    assert run_on(tmp_path, name="cached").metrics["auc"] == summary["auc"]


def test_a_run_resumes_to_the_same_model_and_not_with_other_labels(tmp_path):
    whole = run_on(tmp_path, name="whole")
    with pytest.raises(KeyboardInterrupt):
        run_on(tmp_path, observer=Interrupting())
    with pytest.raises(InputError, match=r"task\.labels was"):
        run_on(tmp_path, None, {"task.labels": LABELS[::-1]}, resume=True)
    assert weights_of(run_on(tmp_path, resume=True).model).equal(weights_of(whole.model))


def test_the_second_text_of_a_pair_is_read(tmp_path):
    rows = [row | {"text": "the patient", "finding": row["text"]} for row in notes(each=150)]
    changes = OWN_NOISE | {"privacy.protect": [], "server.rounds": 20, "evaluation.baselines": []}
    assert run_on(tmp_path, rows, changes | {"data.pair_column": "finding"}).metrics["auc"]["meta"] > 0.9


class BagOfWords(nn.Module):
    def __init__(self, vocabulary, labels):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, labels)

    def forward(self, tokens):
        return (self.embedding(tokens.clamp(min=0)) * (tokens >= 0)[..., None]).sum(1)


def test_a_factory_gets_the_number_of_labels(tmp_path):
    run = run_on(tmp_path, None, {"model": None, "model.name": BagOfWords})
    assert run.model.embedding.embedding_dim == 3


def test_a_built_in_model_refuses_an_encoders_tokenizer_and_long_texts_get_a_warning(tmp_path, encoder_of):
    run = run_on(tmp_path, None, encoding(encoder_of("bert")) | {"data.window": 6, "evaluation.baselines": []})
    assert any("held-out texts fill data.window, 6 tokens" in each for each in run.metrics["warnings"])
    with pytest.raises(InputError, match="is an encoder's"):
        run_on(tmp_path, None, {"data.tokenizer": run.folder / "tokenizer.json"}, name="other")


def test_each_task_refuses_the_others_kind_of_model(tmp_path, encoder_of):
    with pytest.raises(InputError, match="of the kind 'gpt2'"):
        run_on(tmp_path, None, encoding(write_base(tmp_path / "causal")))
    with pytest.raises(InputError, match="of the kind 'bert'"):
        fedmeta.plan({"model": {"pretrained": encoder_of("bert")}})
