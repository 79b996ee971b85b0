import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer

import fedmeta
from fedmeta.errors import InputError
from fedmeta.simulation.launch import open_pool
from tests.pretrained.bases import tiny_tokenizer, tuning, write_base
from tests.support import chatter, own_file, run_tiny, weights_of

SCORED = {"evaluation.clients": 4, "evaluation.baselines": ["alone", "public_only", "unigram"]}
SHARED = {"privacy.secure_aggregation": True, "client.steps": 1, "server.cohort": 8, "server.rounds": 2}


def on_chatter(tmp_path):
    return own_file(tmp_path / "chat.jsonl", chatter(30, 8)) | {"data.public_fraction": None}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        SHARED,
        SHARED | {"privacy.protect": ["global"], "client.steps": 2},
        {"privacy.protect": ["task_global", "local", "global"]},
        {"privacy.protect": ["local"]},
        {"privacy.protect": []},
        {"client.optimizer": "adam-bc", "client.learning_rate": 0.01},
        {"client.optimizer": "torch.optim:RMSprop", "client.learning_rate": 0.01},
    ],
    ids=str,
)
def test_only_the_adapter_is_sent_and_saved_under_each_guarantee(tmp_path, base, changes):
    run = run_tiny(tmp_path / "run", tuning(base) | changes)
    saved = safetensors.torch.load_file(run.folder / "model.safetensors")
    adapter = 2 * 8 * (48 + 16 + 64 + 16)
    assert all(name.endswith("lora_B") and each.any() for name, each in saved.items())
    assert sum(each.numel() for each in saved.values()) == run.metrics["parameters"] == adapter
    assert run.metrics["bytes_sent"] < 1.1 * 4 * adapter * run.metrics["client_updates"]
    assert weights_of(fedmeta.load_model(run.folder)).equal(weights_of(run.model))


def test_the_defaults_learn_a_users_file_with_no_public_text_and_are_publishable(tmp_path, base):
    data = {"source": on_chatter(tmp_path)["data.source"], "min_records": 0, "test_fraction": 0.2}
    scenario = {"data": data, "model": {"pretrained": base}, "privacy": {"secure_aggregation": True}}
    changes = {"client.nominal_records": 8, "server.rounds": 8, "simulation.workers": 0}
    run = fedmeta.run(scenario, overrides=changes, out=tmp_path / "run")
    loss, stated = run.metrics["loss"], json.loads((run.folder / "privacy.json").read_text())
    assert loss["personalized"] < loss["public_only"]
    assert loss["alone"] is None
    assert stated["publishable"]
    assert stated["pretrained"]["name"] == "tiny-gpt2"
    assert "whatever the pretrained model was trained on" in stated["outside_every_guarantee"]
    for published in ("privacy.json", "model.safetensors", "tokenizer.json"):
        assert base.encode() not in (run.folder / published).read_bytes()


def test_the_baseline_is_the_pretrained_model_with_the_same_personalization(tmp_path, base):
    still = {"server.learning_rate": 1e-30}
    loss = run_tiny(tmp_path / "run", tuning(base) | SCORED | still).metrics["loss"]
    assert loss["public_only"] == pytest.approx(loss["personalized"], rel=1e-6)
    assert loss["public_only"] < loss["meta"] - 1e-3


def test_public_text_that_is_named_gives_the_start_and_the_baseline(tmp_path, base):
    own, still = on_chatter(tmp_path), {"server.learning_rate": 1e-30}
    (public := tmp_path / "public.txt").write_text("\n".join(chatter(1, 200, seed=9)["user-0"]).replace("\n", " .\n"))
    cold, warm = (
        run_tiny(tmp_path / name, tuning(base) | SCORED | still | own | changes).metrics["loss"]
        for name, changes in (("cold", {}), ("warm", {"data.public": str(public)}))
    )
    assert warm["meta"] < cold["meta"] - 0.01
    assert warm["public_only"] == pytest.approx(warm["personalized"], rel=1e-6)


def test_the_tokenizer_is_the_bases_own_and_gains_no_token(tmp_path, base):
    saved = Tokenizer.from_file(str(run_tiny(tmp_path / "run", tuning(base)).folder / "tokenizer.json"))
    assert saved.get_vocab() == tiny_tokenizer().get_vocab()
    assert saved.encode("red cat").ids == [0, *tiny_tokenizer().encode("red cat").ids]


@pytest.mark.slow
def test_workers_give_the_same_model_bit_for_bit(tmp_path, base):
    alone, on_ray = (
        run_tiny(tmp_path / str(workers), tuning(base, precision="auto") | SCORED | {"simulation.workers": workers})
        for workers in (0, 2)
    )
    assert weights_of(alone.model).equal(weights_of(on_ray.model))
    assert alone.metrics["loss"] == on_ray.metrics["loss"]


@pytest.mark.slow
def test_a_worker_looks_for_models_in_the_users_own_cache(tmp_path, monkeypatch):
    for name in ("HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    with open_pool(1) as pool:
        (found,) = pool.run_all([partial(os.getenv, "HF_HOME")])
    assert found == str(Path.home() / ".cache" / "huggingface")


class Interrupting(fedmeta.Observer):
    def finished_round(self, report):
        if report.round == 2:
            raise KeyboardInterrupt


def test_a_run_resumes_with_its_base_in_another_folder_and_not_with_another_base(tmp_path, base):
    whole = run_tiny(tmp_path / "whole", tuning(base))
    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path / "cut", tuning(base), observer=Interrupting())
    with pytest.raises(InputError, match="the pretrained model has changed"):
        run_tiny(tmp_path / "cut", tuning(write_base(tmp_path / "other", seed=1)), resume=True)
    resumed = run_tiny(tmp_path / "cut", tuning(shutil.copytree(base, tmp_path / "moved")), resume=True)
    assert weights_of(resumed.model).equal(weights_of(whole.model))


def test_a_stored_model_asks_for_its_base_once_that_has_moved(tmp_path):
    run = run_tiny(tmp_path / "run", tuning(write_base(tmp_path / "first")))
    tokens = torch.tensor([[0, 4, 5]])
    expected, moved = run.model(tokens), (tmp_path / "first").rename(tmp_path / "second")
    with pytest.raises(InputError, match=r"'first', which is not on this machine.*--base FOLDER"):
        fedmeta.load_model(run.folder)
    with pytest.raises(InputError, match="has the digest"):
        fedmeta.load_model(run.folder, base=write_base(tmp_path / "other", seed=1))
    assert fedmeta.load_model(run.folder, base=moved)(tokens).equal(expected)


def test_an_adapter_starts_another_run_on_its_own_base_alone_and_is_charged(tmp_path, base):
    first = run_tiny(tmp_path / "first", tuning(base))
    start = {"model.weights": str(first.folder)}
    second = run_tiny(tmp_path / "second", tuning(base) | start)
    assert second.guarantees.task_global.epsilon == pytest.approx(2 * first.guarantees.task_global.epsilon)
    with pytest.raises(InputError, match="tunes another pretrained model"):
        run_tiny(tmp_path / "third", tuning(write_base(tmp_path / "other", seed=1)) | start)


def test_adafest_trains_some_rows_of_an_untied_table_and_refuses_a_tied_one(tmp_path, base_of):
    sparse = {"client.adafest": {}, "model.tune": "embedding"}
    (table,) = run_tiny(tmp_path / "untied", tuning(base_of("llama")) | sparse).model.parameters()
    assert 0 < table.any(1).sum() < len(table)
    with pytest.raises(InputError, match="not tied"):
        run_tiny(tmp_path / "tied", tuning(base_of("gpt2")) | sparse)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.name": "transformer"}, "each say which model"),
        ({"model.hidden": 7}, "has its own sizes"),
        ({"model.tune": "bias", "model.rank": 4}, "model.rank is for LoRA"),
        ({"model.pretrained": None, "model.name": "transformer"}, "model.precision is for model.pretrained"),
        ({"data.tokenizer": "t.json"}, "brings its own tokenizer"),
        ({"data.private_vocabulary": True}, "brings its own tokenizer"),
        ({"data.window": 96}, "must be below 96"),
        ({"simulation.gradients": "opacus"}, "cannot serve model.pretrained"),
        ({"server.whitening": True}, "built-in LSTM"),
    ],
)
def test_settings_that_do_not_fit_are_refused_before_anything_is_written(tmp_path, base, changes, message):
    with pytest.raises(InputError, match=message):
        run_tiny(tmp_path / "run", tuning(base) | changes)
    assert not (tmp_path / "run").exists()


def test_the_starter_takes_a_pretrained_model_by_one_key(tmp_path, base):
    starter = shutil.copy(fedmeta.__path__[0] + "/cli/starter.toml", tmp_path)
    changes = {"model.pretrained": base, "data.source": on_chatter(tmp_path)["data.source"], "data.min_records": 0}
    guarantee = fedmeta.plan(starter, overrides=changes).guarantees.task_global
    assert guarantee.vocabulary is None
    assert guarantee.epsilon == pytest.approx(8, abs=0.05)


@pytest.mark.slow
def test_distilgpt2_from_the_hub_gives_transformers_logits_and_is_tuned(tmp_path):
    name, small = "distilbert/distilgpt2", {"data.clients": 6, "data.records": 2, "server.rounds": 1}
    run = run_tiny(tmp_path / "run", tuning(name, precision="auto") | small | {"server.learning_rate": 1e-30})
    assert (run.guarantees.pretrained.name, run.metrics["gradients"]["path"]) == (name, "fast")
    tokens = torch.tensor([Tokenizer.from_file(str(run.folder / "tokenizer.json")).encode("sudo apt-get install").ids])
    expected = transformers.AutoModelForCausalLM.from_pretrained(name)(tokens).logits
    assert torch.allclose(run.model(tokens).softmax(-1), expected.softmax(-1), atol=0.02)
    assert torch.allclose(fedmeta.load_model(run.folder)(tokens), expected, atol=2e-3)
