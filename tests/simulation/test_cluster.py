"""Runs on a cluster of the user's own: two Ray nodes on loopback."""

import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray.cluster_utils import Cluster

import fedmeta
from fedmeta.simulation.ray_cluster import connection_to_users_cluster
from fedmeta.simulation.shipping import Shipment
from fedmeta.training.plugins.finding import Plugins
from tests.runs.outcomes import EVERY_FEATURE, outcome
from tests.support import WIDE, run_tiny

pytestmark = pytest.mark.slow

PLUGIN = """
import os, sys, torch

class Halved(torch.optim.SGD):
    def __init__(self, params, lr, log):
        import shipped_helpers.rates

        super().__init__(params, lr=shipped_helpers.rates.half(lr))
        ray = sys.modules.get("ray")
        if ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            with open(log, "a") as file:
                print(ray.get_runtime_context().get_node_id(), __file__, file=file)
"""
MODEL = """
from torch import nn

def build(vocabulary):
    from shipped_sizes import WIDTH

    return nn.Sequential(nn.Embedding(vocabulary, WIDTH), nn.Linear(WIDTH, vocabulary))
"""


@pytest.fixture
def modules(tmp_path):
    folder = tmp_path / "modules"
    (folder / "shipped_helpers").mkdir(parents=True)
    (folder / "shipped_plugin.py").write_text(PLUGIN)
    (folder / "shipped_helpers" / "rates.py").write_text("def half(rate): return rate / 2")
    for unrelated in ("unrelated.py", "shipped_helpers/notes.jsonl"):
        (folder / unrelated).write_text("{}")
    return folder


@pytest.fixture
def cluster(monkeypatch):
    with TemporaryDirectory(prefix="fedmeta-", dir="/tmp") as scratch:
        # These keep Ray on loopback and away from cloud metadata addresses.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        for name, value in (quiet | {"HOME": scratch, "RAY_TMPDIR": scratch}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "enable_worker_prestart": False}
        cluster = Cluster(shutdown_at_exit=False)
        try:
            cluster.add_node(include_dashboard=False, no_monitor=True, _system_config=quick)
            cluster.add_node()
            yield cluster
        finally:
            cluster.shutdown()


def test_two_nodes_give_the_same_bits_though_one_is_lost_and_the_users_modules_are_gone_or_stale(
    tmp_path, modules, cluster, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    working = {tmp_path / "shipped_model.py": MODEL, tmp_path / "shipped_sizes.py": "WIDTH = 32"}
    for file, source in working.items():
        file.write_text(source)

    class LoseANode(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == 2:
                cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
                modules.rename(tmp_path / "out of the replacement's reach")
                for file in working:
                    file.write_text("raise RuntimeError('a node has an older copy')")

    log = tmp_path / "log"
    plugin = {"optimizer": "shipped_plugin:Halved", "optimizer_options": {"log": str(log)}}
    model = {"name": "shipped_model:build", "embedding": None, "hidden": None}
    own = {"client": plugin, "model": model, "simulation.plugin_folder": modules}
    settings = WIDE | EVERY_FEATURE | own | {"evaluation.clients": 2}
    # Among several clusters, "auto" is the one that RAY_TMPDIR names.
    assert read_ray_address() == cluster.address
    joined = {"simulation.address": "auto", "simulation.workers": None}
    unbroken = outcome(run_tiny(tmp_path / "alone", settings).folder)
    result = run_tiny(tmp_path / "joined", settings | joined, observer=LoseANode())

    assert outcome(result.folder) == unbroken
    assert result.metrics["redone"] > 0
    nodes, files = zip(*(line.split(" ", 1) for line in log.read_text().splitlines()), strict=True)
    assert len(set(nodes)) == 2
    (shipped,) = {Path(file) for file in files} - {modules / "shipped_plugin.py"}
    assert not shipped.exists()
    assert not ray.is_initialized()
    assert cluster.head_node.remaining_processes_alive()
    with connection_to_users_cluster(cluster.address):
        assert sorted(node["Alive"] for node in ray.nodes()) == [False, True]


def test_only_a_plug_ins_own_modules_travel(modules):
    assert set(Shipment.of(Plugins(("sgd", "shipped_plugin:Halved"), (str(modules),))).sources) == {
        "shipped_plugin.py",
        "shipped_helpers/rates.py",
    }


def test_shipped_modules_win_over_a_nodes_older_copies(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    sources = {"newer_model": "def build(): import newer_size; return newer_size.WIDTH", "newer_size": "WIDTH = 2"}
    for module, source in sources.items():
        (tmp_path / f"{module}.py").write_text(source)
    plugins = Plugins(("newer_model:build",), (str(tmp_path),))
    shipment = Shipment.of(plugins)
    for module in (*sources, "not_shipped"):
        (tmp_path / f"{module}.py").write_text("WIDTH = 1\ndef build(): return WIDTH")
    shipment.unload(tmp_path / "spare")
    # A scoring job finds its model by the driver's folders.
    assert plugins.find("model", "newer_model:build")() == 2
    assert __import__("not_shipped").WIDTH == 1


def test_an_address_where_nothing_listens_is_refused_before_anything_is_written(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(fedmeta.InputError, match="no Ray cluster there"):
            run_tiny(tmp_path / "run", {"simulation.address": address, "simulation.workers": 1})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("address", "cause"), [("ray://localhost:1", "host:port"), ("auto", "workers = 0 uses none")])
def test_an_address_that_cannot_be_used_is_refused(address, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        fedmeta.load_scenario({"simulation": {"address": address, "workers": 0}})
