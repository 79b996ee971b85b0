import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import fedmeta
from fedmeta.errors import InputError
from fedmeta.runs.lineage.marks import model_mark
from tests.export.models import PRIVATE, logits_by_the_card, stored
from tests.pretrained.bases import END, KINDS, task_on, tuning, write_base
from tests.support import contents, run_tiny

TOKENS = torch.tensor([[0, 7, 270, 33, 7], [0, 279, 1, 2, 100]])
TUNES = ("lora", "bias", "head", "embedding", "all")


def assert_predicts_as(model, run, base):
    expected = fedmeta.load_model(run)(TOKENS)
    assert torch.allclose(model(TOKENS).logits, expected, atol=1e-4)
    assert not torch.allclose(AutoModelForCausalLM.from_pretrained(base)(TOKENS).logits, expected, atol=1e-3)


def stored_on(base, folder, **model):
    run = stored(folder, task_on(base, **model))
    (run / "scenario.toml").write_text(f"[model]\npretrained = {json.dumps(str(base))}\n")
    return run


@pytest.mark.parametrize(
    ("kind", "tune"),
    [(kind, tune) for kind in ("gpt2", "llama") for tune in TUNES if (kind, tune) != ("llama", "bias")]
    + [(kind, "all") for kind in ("mistral", "qwen2", "qwen3", "gpt_neox")]
    + [("qwen2", "head"), ("qwen2", "bias")],
)
def test_transformers_gives_the_same_logits(tmp_path, base_of, kind, tune):
    run, before = stored_on(base := base_of(kind), tmp_path / "run", tune=tune), contents(Path(base))
    out = fedmeta.export(run, format="transformers", out=tmp_path / "out")
    model, found = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(found.values())
    assert_predicts_as(model, run, base)
    assert model.config.tie_word_embeddings == (kind in ("gpt2", "qwen2") and tune != "head")
    assert [model_mark(each).provenance for each in out.glob("*.safetensors")] == [PRIVATE]
    assert contents(Path(base)) == before


@pytest.mark.filterwarnings("error:.*(fan_in_fan_out|missing adapter keys)")
@pytest.mark.parametrize(
    ("kind", "adapted"), [(kind, "all") for kind in KINDS] + [("gpt2", "attention"), ("llama", "attention")]
)
def test_peft_gives_the_same_logits(tmp_path, base_of, kind, adapted):
    run = stored_on(base := base_of(kind), tmp_path / "run", rank=3, adapted=adapted)
    out = fedmeta.export(run, format="peft", out=tmp_path / "out")
    assert_predicts_as(peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), out), run, base)
    assert model_mark(out / "adapter_model.safetensors").provenance == PRIVATE


def test_a_base_in_bfloat16_is_merged_in_float32(tmp_path):
    run = stored_on(base := write_base(tmp_path / "base", "llama", dtype=torch.bfloat16), tmp_path / "run")
    out = fedmeta.export(run, format="transformers", out=tmp_path / "out")
    assert torch.allclose(
        AutoModelForCausalLM.from_pretrained(out)(TOKENS).logits, fedmeta.load_model(run, base=base)(TOKENS), atol=1e-4
    )


@pytest.mark.parametrize("format", ["peft", "transformers"])
@pytest.mark.parametrize("kind", KINDS)
def test_auto_tokenizer_gives_the_ids_of_training(tmp_path, base_of, kind, format):
    out = fedmeta.export(stored_on(base_of(kind), tmp_path / "run"), format=format, out=tmp_path / "out")
    tokenizer, words = AutoTokenizer.from_pretrained(out), task_on(base_of(kind)).words
    texts = ["red cat sleeps", "", f" a {END} b", "e\u0301 1234 it's\n\nRED"]
    expected = [[words.start_id, *ids] for ids in words.encode(texts)]
    assert PreTrainedTokenizerFast.from_pretrained(out)(texts).input_ids == expected
    if (kind, format) == ("qwen2", "transformers"):  # It gets Qwen's own rules, which the tiny tokenizer lacks.
        del texts[-1], expected[-1]
    assert tokenizer(texts).input_ids == expected
    assert (len(tokenizer), tokenizer.bos_token, tokenizer.eos_token) == (words.size, END, END)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kind"), [("peft", "gpt2"), ("transformers", "llama"), ("onnx", "gpt2"), ("onnx", "llama")]
)
def test_the_cards_example_runs_without_fedmeta_and_no_path_is_exported(tmp_path, base_of, format, kind):
    run, words = stored_on(base := base_of(kind), tmp_path / "run"), task_on(base).words
    out = fedmeta.export(run, format=format, out=tmp_path / "out")
    expected = fedmeta.load_model(run)(torch.tensor([[words.start_id, *words.encode(["see you"])[0]]]))
    assert torch.allclose(logits_by_the_card(out, base), expected, atol=1e-4)
    for path in (str(tmp_path.parent), fedmeta.__path__[0], "site-packages"):
        assert not any(path.encode() in content for content in contents(out).values())


@pytest.mark.parametrize("tune", TUNES[1:])
def test_peft_sends_other_tunes_to_transformers(tmp_path, base, tune):
    with pytest.raises(InputError, match="--format transformers"):
        fedmeta.export(stored_on(base, tmp_path / "run", tune=tune), format="peft", out=tmp_path / "new" / "out")
    assert [each.name for each in tmp_path.iterdir()] == ["run"]


def test_a_base_that_has_moved_is_given_and_a_folders_name_is_no_name_on_the_hub(tmp_path, base):
    run, task = stored(tmp_path / "run", task_on(base)), task_on(base)
    with pytest.raises(InputError, match="--base FOLDER"):
        fedmeta.export(run, format="peft", out=tmp_path / "out")
    out = fedmeta.export(run, format="peft", out=tmp_path / "out", base=shutil.copytree(base, tmp_path / "moved"))
    card = (out / "README.md").read_text()
    assert json.loads((out / "adapter_config.json").read_text())["base_model_name_or_path"] is None
    assert "base_model:" not in card
    assert all(each in card for each in ("tiny-gpt2", task.base.digest, "was trained on is outside every guarantee"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 0])
def test_a_run_on_an_exported_model_composes_with_it(tmp_path, base, seed):
    first = run_tiny(tmp_path / "first", tuning(base) | {"seed": seed})
    out = fedmeta.export(first.folder, format="transformers", out=tmp_path / "out", allow_unpublishable=seed == 0)
    second = run_tiny(tmp_path / "second", tuning(out) | {"seed": None})
    assert second.guarantees.task_global.epsilon == pytest.approx(2 * first.guarantees.task_global.epsilon)
    assert second.guarantees.reasons == (() if seed is None else ("unpublishable_weights",))
    again = fedmeta.export(second.folder, format="peft", out=tmp_path / "again", allow_unpublishable=seed == 0)
    assert "1 earlier run" in (again / "README.md").read_text()


def test_an_export_that_transformers_has_saved_again_still_carries_its_guarantee(tmp_path, base):
    first = run_tiny(tmp_path / "first", tuning(base) | {"seed": None})
    out = fedmeta.export(first.folder, format="transformers", out=tmp_path / "out")
    transformers.AutoModelForCausalLM.from_pretrained(out, dtype="bfloat16").save_pretrained(tmp_path / "again")
    transformers.AutoTokenizer.from_pretrained(out).save_pretrained(tmp_path / "again")
    second = run_tiny(tmp_path / "second", tuning(tmp_path / "again") | {"seed": None})
    assert second.guarantees.task_global.epsilon == pytest.approx(2 * first.guarantees.task_global.epsilon)
