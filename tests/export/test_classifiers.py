import json

import numpy as np
import onnxruntime
import peft
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import fedmeta
from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.runs.lineage.marks import model_mark
from tests.classification.notes import KINDS, LABELS, encoding, scenario_on
from tests.export.classifiers import stored_classifier, stored_encoder
from tests.export.models import PRIVATE, WORDS, logits_by_the_card, stored
from tests.pretrained.bases import task_on
from tests.support import contents

TEXTS = ["the patient has a severe rash since today a mild itch", "cough", "a [SEP] pulse [PAD] unheard"]
SECONDS = ["mild cough since today the valve", "the patient has a severe rash since today", "itch"]
ODD_LABELS = ["<b>```", "[a](https://b.example)", "'\"\\ \N{GRINNING FACE}"]


def chances_of(run, texts, seconds=None):
    found = fedmeta.predict(run, list(zip(texts, seconds, strict=True)) if seconds else texts)
    return torch.tensor([list(each.chances.values()) for each in found])


def inputs_of(out, seconds):
    return AutoTokenizer.from_pretrained(out)(TEXTS, seconds, padding=True, truncation=True, return_tensors="pt")


def assert_predicts_as(model, run, out, seconds=None):
    found = model(**inputs_of(out, seconds)).logits.softmax(1)
    assert torch.allclose(found, chances_of(run, TEXTS, seconds), atol=1e-5)


@pytest.mark.parametrize("tune", ["lora", "bias", "head", "embedding", "all"])
@pytest.mark.parametrize("kind", KINDS)
def test_transformers_gives_the_same_chances(tmp_path, encoder_of, kind, tune):
    seconds = SECONDS if tune in ("lora", "all") else None
    run = stored_encoder(tmp_path / "run", encoder_of(kind), tune, pairs=bool(seconds))
    out = fedmeta.export(run, format="transformers", out=tmp_path / "out")
    model, found = AutoModelForSequenceClassification.from_pretrained(out, output_loading_info=True)
    assert not any(found.values())
    assert_predicts_as(model, run, out, seconds)
    assert model_mark(out / "model.safetensors").provenance == PRIVATE


@pytest.mark.parametrize("multiple", [False, True])
def test_a_pipeline_names_the_labels_and_gives_their_chances(tmp_path, encoder_of, multiple):
    run = stored_encoder(tmp_path / "run", encoder_of("bert"), multiple=multiple)
    classify = pipeline("text-classification", str(fedmeta.export(run, format="transformers", out=tmp_path / "out")))
    found = {each["label"]: each["score"] for each in classify(TEXTS[0], top_k=None, truncation=True)}
    assert found == pytest.approx(fedmeta.predict(run, TEXTS)[0].chances, abs=1e-5)


@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize("kind", KINDS)
def test_peft_gives_the_same_chances(tmp_path, encoder_of, kind):
    run = stored_encoder(tmp_path / "run", encoder_of(kind), pairs=True)
    out = fedmeta.export(run, format="peft", out=tmp_path / "out")
    base = AutoModelForSequenceClassification.from_pretrained(encoder_of(kind), num_labels=len(LABELS))
    assert_predicts_as(model := peft.PeftModel.from_pretrained(base, out), run, out, SECONDS)
    assert_predicts_as(model.merge_and_unload(), run, out, SECONDS)
    assert model_mark(out / "adapter_model.safetensors").provenance == PRIVATE


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seconds"), [("lstm", None), ("transformer", ["soon", "red cat see you soon"])])
def test_onnx_gives_a_built_in_classifiers_chances_with_padding(tmp_path, name, seconds):
    run, texts = stored_classifier(tmp_path / "run", name, pairs=bool(seconds)), ["see you", "cat " * 9]
    out = fedmeta.export(run, format="onnx", out=tmp_path / "out")
    session, expected = onnxruntime.InferenceSession(out / "model.onnx"), chances_of(run, texts, seconds)
    (logits,) = session.run(None, {"input_ids": ExampleEncoder(WORDS, 6).tokens(texts, seconds).astype(np.int64)})
    assert torch.allclose(torch.from_numpy(logits).softmax(1), expected, atol=1e-4)
    assert torch.allclose(logits_by_the_card(out).softmax(1), expected[:1], atol=1e-4)
    assert session.get_outputs()[0].shape == ["batch", len(LABELS)]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == LABELS


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_onnx_gives_an_encoders_chances_under_a_mask(tmp_path, encoder_of, kind):
    run = stored_encoder(tmp_path / "run", encoder_of(kind), pairs=True)
    out = fedmeta.export(run, format="onnx", out=tmp_path / "out")
    texts, seconds = ["see you", *TEXTS], ["soon", *SECONDS]
    tokenizer = AutoTokenizer.from_pretrained(fedmeta.export(run, format="peft", out=tmp_path / "with-tokenizer"))
    inputs = tokenizer(texts, seconds, padding=True, truncation=True, return_tensors="np")
    (logits,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, dict(inputs))
    expected = chances_of(run, texts, seconds)
    assert not inputs["attention_mask"].all()
    assert torch.allclose(torch.from_numpy(logits).softmax(1), expected, atol=1e-4)
    assert torch.allclose(logits_by_the_card(out).softmax(1), expected[:1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["peft", "transformers"])
def test_the_card_has_the_labels_as_text_and_its_example_runs_without_fedmeta(tmp_path, encoder_of, format):
    run = stored_encoder(tmp_path / "run", encoder_of("bert"), labels=ODD_LABELS, multiple=True, pairs=True)
    out = fedmeta.export(run, format=format, out=tmp_path / "out")
    expected = chances_of(run, ["see you"], ["soon"])
    assert torch.allclose(logits_by_the_card(out, encoder_of("bert")).sigmoid(), expected, atol=1e-5)
    prose = (out / "README.md").read_text().partition("```python")[0]
    assert all(each in prose for each in ("text-classification", "any number of 3 labels to a pair", "id 0: &lt;b&gt;"))
    assert not any(each in prose for each in ("<b>", "```", "https://"))
    assert not any(str(tmp_path.parent).encode() in content for content in contents(out).values())


@pytest.mark.slow
def test_a_run_on_an_exported_classifier_composes_with_it(tmp_path, encoder_of):
    def run_on(base, name):
        changes = encoding(base) | {"seed": None, "server.rounds": 1, "privacy.secure_aggregation": False}
        return fedmeta.run(scenario_on(tmp_path, changes=changes), out=tmp_path / name)

    first = run_on(encoder_of("bert"), "first")
    second = run_on(fedmeta.export(first.folder, format="transformers", out=tmp_path / "out"), "second")
    assert second.guarantees.task_global.epsilon == pytest.approx(2 * first.guarantees.task_global.epsilon)
    again = fedmeta.export(second.folder, format="transformers", out=tmp_path / "again")
    assert "1 earlier run" in (again / "README.md").read_text()
    assert_predicts_as(AutoModelForSequenceClassification.from_pretrained(again), second.folder, again)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["peft", "transformers", "onnx"])
def test_a_next_word_models_card_has_no_labels(tmp_path, base, format):
    out = fedmeta.export(stored(tmp_path / "run", task_on(base)), format=format, out=tmp_path / "out", base=base)
    card = (out / "README.md").read_text()
    assert all(each in card for each in ("pipeline_tag: text-generation", "begins with the start token"))
    assert "label" not in card
