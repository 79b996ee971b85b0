import pytest
import safetensors.torch
import torch

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.exports.draft import drafting
from fedmeta.privacy.provenance import UNPROTECTED
from fedmeta.runs.lineage.marks import marked_tokenizer
from fedmeta.runs.model_file import read_model, save_model
from tests.commands import run_command
from tests.export.models import PRIVATE, WORDS, built_in, stored
from tests.pretrained.bases import tuning
from tests.support import run_tiny


@pytest.fixture
def export(tmp_path):
    """Gives the status and what was printed as an error."""

    def command(line):
        outcome = run_command(tmp_path, "export", *line.split())
        return outcome.status, outcome.err

    return command


def test_a_model_that_is_not_publishable_needs_the_flag(export, tmp_path, base):
    run_tiny(tmp_path / "run", tuning(base))
    status, message = export("run --format peft --out out")
    assert status == 2
    assert all(each in message for each in ("NOT publishable", "seeded", "--allow-unpublishable"))
    assert not (tmp_path / "out").exists()
    assert export(f"run --format peft --out new/out --allow-unpublishable --base {base}") == (0, "")
    out = tmp_path / "new" / "out"
    assert "NOT publishable. The noise is seeded" in (out / "README.md").read_text().split("\n# ")[0]
    assert not any(each.stat().st_mode & 0o77 for each in (out, *out.iterdir()))
    assert {each.name for each in out.iterdir()} == {
        "README.md",
        "adapter_config.json",
        "adapter_model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }


def diverge(run):
    task, module = read_model(run)
    next(module.parameters()).data[0] = torch.nan
    save_model(run / "model.safetensors", task, module, PRIVATE)


SPOILT = {
    "diverged": diverge,
    "not a model": lambda run: safetensors.torch.save_file({"w": torch.ones(1)}, run / "model.safetensors"),
    "cannot read the tokenizer": lambda run: (run / "tokenizer.json").unlink(),
    "another model's": lambda run: (run / "tokenizer.json").write_text(Vocabulary.from_words(["a"]).to_saved_json()),
    "not known to be public": lambda run: (run / "tokenizer.json").write_text(marked_tokenizer(WORDS, UNPROTECTED)),
}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --format gguf --out out", "the choices are peft, transformers, onnx"),
        ("run --format peft --out new/out", "--format onnx"),
        ("run --format transformers --out out", "--format onnx"),
        ("run --format onnx --out out --base run", "no use for a base"),
        ("run --format onnx --out run", "new or empty folder"),
        ("run --format onnx --out run/tokenizer.json", "new or empty folder"),
        ("run --format onnx --out run/tokenizer.json/out", "cannot write to the folder"),
        ("nowhere --format onnx --out out", "there is no run folder"),
        *(("run --format onnx --out out", message) for message in SPOILT),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_written(export, tmp_path, line, message):
    run = stored(tmp_path / "run", built_in())
    if message in SPOILT:
        SPOILT[message](run)
    before = sorted(tmp_path.rglob("*"))
    status, printed = export(line)
    assert (status, printed.count("error: ")) == (2, 1)
    assert message in printed
    assert sorted(tmp_path.rglob("*")) == before


def test_an_empty_folder_is_filled_and_not_replaced(tmp_path):
    identity = tmp_path.stat().st_ino
    with drafting(tmp_path) as draft:
        (draft / "file").touch()
    assert (tmp_path.stat().st_ino, list(tmp_path.iterdir())) == (identity, [tmp_path / "file"])


def test_a_folder_that_was_filled_meanwhile_is_left_alone(tmp_path):
    def write_both():
        with drafting(tmp_path) as draft:
            (draft / "file").write_text("ours")
            (tmp_path / "file").write_text("theirs")

    with pytest.raises(InputError, match="exists already"):
        write_both()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["theirs"]
