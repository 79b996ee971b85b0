import importlib.util
import os
import shutil
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from tokenizers import Tokenizer
from torch import nn

import fedmeta
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.exports import graph
from fedmeta.runs.lineage.marks import KEY, ModelMark, tokenizer_mark
from tests.export.models import PRIVATE, built_in, logits_by_the_card, stored
from tests.support import contents, run_tiny

pytestmark = pytest.mark.slow
FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "first_release"
OWN = dict.fromkeys(("model.embedding", "model.hidden", "model.layers")) | {"seed": None, "simulation.gradients": None}


def assert_predicts_as(out, model, window):
    session = onnxruntime.InferenceSession(out / "model.onnx")
    assert [each.shape[:2] for each in (*session.get_inputs(), *session.get_outputs())] == [["batch", "length"]] * 2
    for length in range(1, window + 1):
        tokens = torch.randint(7, (window + 1 - length, length))
        (logits,) = session.run(["logits"], {"input_ids": tokens.numpy()})
        assert torch.allclose(torch.from_numpy(logits), model(tokens), atol=1e-4)


@pytest.mark.parametrize(
    "task",
    [built_in(layers=2, predicted_words=4), built_in(name="transformer"), built_in(name="transformer", window=2)],
    ids=["lstm", "transformer", "short window"],
)
def test_onnxruntime_gives_the_same_logits_for_any_batch_and_length(tmp_path, task, capfd, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "true")
    out = fedmeta.export(run := stored(tmp_path / "run", task), format="onnx", out=tmp_path / "out")
    assert capfd.readouterr() == ("", "")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert sorted(each.name for each in out.iterdir()) == ["README.md", "model.onnx", "tokenizer.json"]
    assert_predicts_as(out, model := fedmeta.load_model(run), task.window)
    assert torch.allclose(logits_by_the_card(out), model(torch.tensor([[1, 2, 3][-task.window :]])), atol=1e-4)
    onnx.checker.check_model(written := onnx.load(out / "model.onnx"), full_check=True)
    assert {each.key: ModelMark.model_validate_json(each.value).provenance for each in written.metadata_props} == {
        KEY: PRIVATE
    }
    for path in (str(tmp_path), fedmeta.__path__[0], "site-packages"):
        assert not any(path.encode() in content for content in contents(out).values())


def test_a_model_of_the_first_release_is_exported_with_its_guarantee_and_start_token(tmp_path):
    run = shutil.copytree(FIRST_RELEASE, tmp_path / "home") / "finished"
    out = fedmeta.export(run, format="onnx", out=tmp_path / "out", allow_unpublishable=True)
    assert_predicts_as(out, fedmeta.load_model(run), 4)
    assert "| task-global | 8 | 1e-07 |" in (out / "README.md").read_text()
    words = Vocabulary.from_file(run / "tokenizer.json")
    ids = Tokenizer.from_file(str(out / "tokenizer.json")).encode(text := " ".join(words.words()[:3])).ids
    assert ids == [words.start_id, *words.encode([text])[0]]
    assert tokenizer_mark(out / "tokenizer.json").ancestors


class Recurrent(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embedding, self.output = nn.Embedding(vocabulary, 4), nn.Linear(4, vocabulary)
        self.gru = nn.GRU(4, 4, batch_first=True)

    def forward(self, tokens):
        return self.output(self.gru(self.embedding(tokens))[0])


class Looping(Recurrent):
    def forward(self, tokens):
        return torch.stack([self.output(self.embedding(each)) for each in tokens.unbind(1)], 1)


class Differing(Recurrent):
    def forward(self, tokens):
        return self.output(self.embedding(tokens)) * (1.1 if torch.compiler.is_exporting() else 1)


def test_a_model_of_your_own_needs_its_factory(tmp_path):
    run = run_tiny(tmp_path / "run", OWN | {"model.name": Recurrent}).folder
    with pytest.raises(InputError, match="--factory"):
        fedmeta.export(run, format="onnx", out=tmp_path / "out")
    out = fedmeta.export(run, format="onnx", out=tmp_path / "out", factory=Recurrent)
    assert_predicts_as(out, fedmeta.load_model(run, Recurrent), 5)


@pytest.mark.parametrize(("factory", "message"), [(Looping, "any batch and length"), (Differing, "other logits")])
def test_a_model_that_does_not_convert_leaves_one_line_and_no_file(tmp_path, factory, message, capfd):
    run = run_tiny(tmp_path / "run", OWN | {"model.name": Recurrent}).folder
    capfd.readouterr()
    with pytest.raises(InputError, match=message) as raised:
        fedmeta.export(run, format="onnx", out=tmp_path / "out", factory=factory)
    assert "\n" not in str(raised.value)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [run]


def test_a_missing_extra_gives_the_pip_command(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "find_spec", lambda name: name != "onnxscript" and importlib.util.find_spec(name))
    with pytest.raises(InputError, match=r"pip install 'fedmeta\[onnx\]'"):
        fedmeta.export(stored(tmp_path / "run", built_in()), format="onnx", out=tmp_path / "out")


def test_a_model_too_large_for_one_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "_LARGEST_FILE", 100)
    with pytest.raises(InputError, match="an ONNX file holds less than 2"):
        fedmeta.export(stored(tmp_path / "run", built_in()), format="onnx", out=tmp_path / "out")
