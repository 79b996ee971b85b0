"""Models that cannot be used get one message, before anything is written or charged."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fedmeta
from fedmeta.errors import InputError
from fedmeta.models.pretrained import families, memory
from fedmeta.models.pretrained.files import find_base
from fedmeta.models.pretrained.identity import Base
from fedmeta.protocol.plan import Plan
from fedmeta.runs.preparation import prepare
from tests.pretrained.bases import task_on, tuning, write_base
from tests.support import chatter, own_file, run_tiny, tiny


def configured(**keys):
    def change(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | keys))

    return change


def without_a_weight(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    del tensors["transformer.ln_f.weight"]
    safetensors.torch.save_file(tensors, folder / "cut")
    (folder / "cut").replace(folder / "model.safetensors")


def with_a_nan(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    tensors["transformer.wpe.weight"][90, 0] = torch.nan
    safetensors.torch.save_file(tensors, folder / "changed")
    (folder / "changed").replace(folder / "model.safetensors")


FAULTS = {
    "are not all finite": with_a_nan,
    "there is no folder": shutil.rmtree,
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "no tokenizer.json": lambda folder: (folder / "tokenizer.json").unlink(),
    "pickles, which are never opened": lambda folder: (folder / "model.safetensors").rename(
        folder / "pytorch_model.bin"
    ),
    "are damaged": lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.github.com"),
    "lack 'transformer.ln_f.weight'": without_a_weight,
    "or have another shape": configured(n_embd=32),
    "of the kind 't5'": configured(model_type="t5"),
    "is quantized": configured(quantization_config={"quant_method": "gptq"}),
    "is not valid": configured(n_head=3),
    "GiB of memory": configured(n_embd=2**17, n_layer=8),
    "no bos_token_id": configured(bos_token_id=None, eos_token_id=None),
    "its weights are for 100": configured(vocab_size=100),
}


@pytest.mark.parametrize("path", ["fast", "loop"])
@pytest.mark.parametrize("message", FAULTS)
def test_a_folder_that_cannot_be_used_costs_nothing(tmp_path, base, message, path):
    FAULTS[message](folder := Path(shutil.copytree(base, tmp_path / "base")))
    secret = own_file(tmp_path / "chat.jsonl", chatter()) | {"data.public_fraction": None, "seed": None}
    with pytest.raises(InputError, match=message):
        run_tiny(tmp_path / "run", tuning(folder) | secret | {"simulation.gradients": path})
    assert not (tmp_path / "run").exists()
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_a_model_that_fits_once_is_refused_for_too_many_workers(tmp_path, base, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 150_000)
    with pytest.raises(InputError, match=r"simulation\.workers = 0 needs about .* take fewer workers"):
        run_tiny(tmp_path / "run", tuning(base))
    assert not (tmp_path / "run").exists()


def test_rotations_that_follow_the_batch_are_refused(tmp_path):
    rotation = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    with pytest.raises(InputError, match="mixes a batch's records"):
        task_on(write_base(tmp_path, "llama", rope_parameters=rotation))


def test_the_extra_is_named_if_it_is_missing(base, monkeypatch):
    monkeypatch.setattr(families, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"fedmeta\[pretrained\]"):
        fedmeta.plan(tiny(tuning(base)))


def test_no_code_or_file_that_a_folder_names_is_used(tmp_path, base):
    folder, tokens = Path(shutil.copytree(base, tmp_path / "base")), torch.tensor([[0, 3, 4]])
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(tmp_path / "elsewhere")}))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    configured(auto_map=classes, transformers_weights="adapter_model.bin")(folder)
    assert task_on(folder).build_model()(tokens).equal(task_on(base).build_model()(tokens))
    assert not (tmp_path / "ran").exists()


def test_the_digest_is_that_of_sha256sums_lines_and_covers_every_shard(tmp_path, base):
    import transformers

    transformers.AutoModelForCausalLM.from_pretrained(base).save_pretrained(tmp_path, max_shard_size="20KB")
    shutil.copy(Path(base) / "tokenizer.json", tmp_path)
    shards, tokens = sorted(each.name for each in tmp_path.glob("*.safetensors")), torch.tensor([[0, 3, 4]])
    lines = subprocess.check_output(["sha256sum", "config.json", "tokenizer.json", *shards], cwd=tmp_path)
    assert len(shards) > 1
    assert find_base(str(tmp_path)).base.digest == hashlib.sha256(lines).hexdigest()
    assert task_on(tmp_path).build_model()(tokens).equal(task_on(base).build_model()(tokens))


def test_a_plan_from_a_message_loads_nothing_until_its_host_says_where(base):
    preparation = prepare(tiny(tuning(base)))
    text = preparation.plan.model_dump_json()
    assert base not in text
    received = Plan.model_validate_json(text)
    with pytest.raises(InputError, match="was not given"):
        received.task.build_model()
    assert received == preparation.plan
    assert preparation.plugins.with_code(received.task).count_parameters() == preparation.parameters
    with pytest.raises(ValueError, match="name"):
        Base(name="two\nlines", digest="0" * 64)


def test_a_folder_is_found_beside_the_scenario_and_any_other_name_is_the_hubs(tmp_path, base):
    shutil.copytree(base, tmp_path / "models" / "mine")
    (scenario := tmp_path / "scenario.toml").write_text('model.pretrained = "models/mine"')
    assert fedmeta.load_scenario(scenario).model.pretrained == str(tmp_path / "models" / "mine")
    assert fedmeta.load_scenario(scenario, {"model.pretrained": "some/one"}).model.pretrained == "some/one"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = (403, "GatedRepo") if "gated" in self.path else (404, "RepoNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_model_that_the_hub_lacks_or_gates_gets_its_own_message(tmp_path):
    script = (
        "import sys, fedmeta\nfor name in sys.argv[1:]:\n"
        "    try: fedmeta.plan({'model': {'pretrained': name}})\n"
        "    except fedmeta.InputError as error: print(error)"
    )
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        names = ["some/gated", "some/missing", "no such/name/at all"]
        printed = subprocess.check_output([sys.executable, "-c", script, *names], env=os.environ | own, text=True)
        hub.shutdown()
    gated, missing, malformed = printed.splitlines()
    assert "is gated" in gated
    assert "no such model" in missing
    assert "neither a folder nor a name" in malformed
