import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from flwr.app import Message, MessageType

import fedmeta
from clients.example_plugins import fedmeta_example_plugins as examples
from fedmeta.client.app import FAILURE_TEXT, build_client_app
from fedmeta.client.host import Admitted, Host
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.protocol.internals import FIRST_NODE_ID, begin_simulated_run, simulated_context
from fedmeta.protocol.messages import write_request
from fedmeta.protocol.plan import Plan
from fedmeta.scenario.loading import scenario_to_toml
from fedmeta.simulation.launch import open_pool
from fedmeta.training.plugins.finding import Plugins
from tests.plugins.clients import BATCH, START, TASK, full_batches
from tests.support import run_tiny, tiny, weights_of
from tests.training.reference import as_records

HALVED = """
import torch

class Halved(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr / 2)
"""
SHARED_STATE = """
    gradients = []

    def step(self):
        parameter = self.param_groups[0]["params"][0]
        self.gradients.append(parameter.grad)
        parameter.data -= sum(self.gradients)
"""


def scenario_beside(folder, source):
    folder.mkdir()
    (folder / "mine.py").write_text(source)
    (folder / "scenario.toml").write_text(scenario_to_toml(tiny({"client.optimizer": "mine:Halved"})))
    return folder / "scenario.toml"


def local_class():
    class Halved(torch.optim.SGD):
        def __init__(self, params, lr):
            super().__init__(params, lr / 2)

    return Halved


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    return weights_of(run_tiny(tmp_path_factory.mktemp("halved"), {"client.learning_rate": 0.5}).model)


def test_a_module_in_the_working_folder_is_found(tmp_path, monkeypatch, halved):
    monkeypatch.chdir(scenario_beside(tmp_path / "work", HALVED).parent)
    assert torch.equal(weights_of(run_tiny(tmp_path / "run", {"client.optimizer": "mine:Halved"}).model), halved)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_a_module_beside_the_scenario_and_a_local_class_reach_the_workers(tmp_path, halved, workers):
    scenario, pool = scenario_beside(tmp_path / "study", HALVED), {"simulation.workers": workers}
    # Started first, the cluster cannot inherit the folder from this process's path.
    with open_pool(workers):
        beside = fedmeta.run(scenario, overrides=pool, out=tmp_path / "beside")
        passed = run_tiny(tmp_path / "passed", pool | {"client.optimizer": local_class()})
    assert torch.equal(weights_of(beside.model), halved)
    assert torch.equal(weights_of(passed.model), halved)


@pytest.mark.slow
def test_the_example_installs_and_is_found_by_its_entry_points(tmp_path, monkeypatch):
    source = shutil.copytree(Path(examples.__file__).parent, tmp_path / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", source], check=True
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    named = run_tiny(tmp_path / "named", {"client.optimizer": "shrink", "client.clipping": "automatic"})
    objects = {"client.optimizer": examples.ShrinkSGD, "client.clipping": examples.automatic_clipping}
    assert torch.equal(weights_of(named.model), weights_of(run_tiny(tmp_path / "passed", objects).model))
    assert not torch.equal(weights_of(named.model), weights_of(run_tiny(tmp_path / "plain").model))


@pytest.mark.parametrize(
    ("source", "name", "reason"),
    [
        ("", "absent:Halved", "ModuleNotFoundError"),
        ("", "mine:Halved", "AttributeError"),
        ("def (", "mine:Halved", "SyntaxError"),
        ("raise SystemExit(0)", "mine:Halved", "SystemExit"),
        (HALVED + "    def step(self):\n        1 / 0", "mine:Halved", "ZeroDivisionError"),
        (HALVED + SHARED_STATE, "mine:Halved", "keeps state outside its instance"),
        ("", "adamw", "the choices are sgd, signsgd, adam, adam-bc"),
    ],
)
def test_a_broken_optimizer_exits_with_2_and_its_name_before_anything_is_written(command, source, name, reason):
    Path("mine.py").write_text(source)
    outcome = command("run", "tiny.toml", "--set", f"client.optimizer={name}", "--out", "run")
    assert outcome.status == 2
    assert repr(name) in outcome.err
    assert reason in outcome.err
    assert not Path("run").exists()


def test_an_optimizer_that_fails_only_in_training_stops_the_run_with_its_name(command):
    Path("mine.py").write_text(HALVED + "        assert len(params) < 3, 'too many'")
    outcome = command("run", "tiny.toml", "--set", "client.optimizer=mine:Halved", "--out", "run")
    assert outcome.status == 1
    assert "'mine:Halved' failed with AssertionError: too many" in outcome.err


def test_another_scenarios_module_of_the_same_name_is_never_used_instead(tmp_path):
    fedmeta.plan(scenario_beside(tmp_path / "first", HALVED))
    with pytest.raises(fedmeta.InputError, match="another module named 'mine' is already imported"):
        fedmeta.plan(scenario_beside(tmp_path / "second", HALVED))


def test_two_objects_with_one_name_are_never_mixed_up():
    both = {"client.optimizer": partial(torch.optim.SGD), "client.clipping": partial(examples.automatic_clipping)}
    with pytest.raises(fedmeta.InputError, match="both named 'functools:partial'"):
        fedmeta.plan(tiny(both))


def one_client(context, plan, round_):
    return Admitted("client", as_records(BATCH), Calibration(1, full_batches(1.0)))


@pytest.mark.parametrize(
    ("key", "allowed"), [("client.optimizer", True), ("client.optimizer", False), ("client.clipping", False)]
)
def test_a_name_in_a_message_is_imported_only_if_the_host_allows_it(tmp_path, monkeypatch, key, allowed):
    monkeypatch.syspath_prepend(scenario_beside(tmp_path / "site", HALVED).parent)
    failures, plugins = [], Plugins(("mine:Halved",) if allowed else ())
    app = build_client_app(Host(one_client, SeededKeys(0), on_failure=failures.append, plugins=plugins))
    begin_simulated_run()
    request = write_request(Plan.of(TASK, tiny({key: "mine:Halved"}).client, tiny().privacy), 1, START)
    reply = app(Message(request, FIRST_NODE_ID, MessageType.TRAIN), simulated_context(FIRST_NODE_ID))
    assert ("mine" in sys.modules) == reply.has_content() == allowed
    if not allowed:
        assert reply.error.reason == FAILURE_TEXT
        assert "'mine:Halved' is not one that this client allows" in str(failures[0])
