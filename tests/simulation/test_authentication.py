"""Only the run that started a private cluster can use it. Each test starts the clusters that it talks to."""

import os
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import ray

from fedmeta.simulation.launch import open_pool

pytestmark = pytest.mark.slow

ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray would knock twenty times.
IMPATIENT = {"RAY_NUM_REDIS_GET_RETRIES": "1"}
RUN_A_TASK = """
import pathlib, sys, ray
ray.init(sys.argv[1])
ray.get(ray.remote(lambda path: pathlib.Path(path).touch()).remote(sys.argv[2]))
"""
BETWEEN_OWN_CLUSTERS = """
import os, ray
from ray.cluster_utils import Cluster
from fedmeta.simulation.ray_cluster import connection_on_loopback, connection_to_users_cluster, private_cluster

def token_of_a_worker():
    return ray.get(ray.remote(lambda: os.environ.get("RAY_AUTH_TOKEN")).remote())

def token_of_a_private_cluster():
    with private_cluster(1) as access, connection_on_loopback(access()):
        return token_of_a_worker()

def variables():
    return {name: value for name, value in os.environ.items() if name.startswith("RAY_AUTH")}

before, own = variables(), os.environ.get("RAY_AUTH_TOKEN")
cluster = Cluster()
cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True)
first = token_of_a_private_cluster()
with connection_to_users_cluster(cluster.address):
    assert token_of_a_worker() == own
assert len({first, token_of_a_private_cluster(), own}) == 3
ray.init(cluster.address)
assert token_of_a_worker() == own
assert variables() == before
"""
WITHOUT_THE_USERS_TOKEN = """
import os, subprocess, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True)
others = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
others["RAY_NUM_REDIS_GET_RETRIES"] = "1"
command = [sys.executable, "-m", "fedmeta", "run", f"--set=simulation.address={cluster.address}"]
print([subprocess.run(command, env=others | mode).returncode for mode in ({}, {"RAY_AUTH_MODE": "token"})])
"""


@pytest.fixture
def python(tmp_path):
    """Runs a program whose Ray has a home of its own, stays on loopback and asks no cloud for its metadata."""
    with TemporaryDirectory(prefix="fedmeta-", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_A")}
        base = (
            inherited | ON_LOOPBACK | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(Path(__file__).parents[2])}
        )

        def run(program, *arguments, **variables):
            command = [sys.executable, "-c", program, *map(str, arguments)]
            return subprocess.run(
                command, env=base | variables, cwd=tmp_path, capture_output=True, text=True, timeout=400, check=False
            )

        yield run
        assert not Path(home, ".ray").exists()


class TestAPrivateCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def pool(cls):
        before = os.umask(0)
        try:
            with open_pool(1) as pool:
                yield pool
        finally:
            os.umask(before)

    @pytest.fixture
    def token(self, pool):
        return next(pool.run_all([lambda: os.environ.get("RAY_AUTH_TOKEN", "")]))

    @pytest.fixture
    def processes(self, pool):
        (head,) = (each for each in psutil.Process().children() if "ray_head.py" in " ".join(each.cmdline()))
        return [psutil.Process(), head, *head.children(recursive=True)]

    @pytest.fixture
    def scratch(self, pool):
        return Path(next(pool.run_all([lambda: os.environ["HOME"]])))

    def test_runs_a_task_only_for_a_process_that_has_its_token(self, python, token, tmp_path):
        address, mark = ray.get_runtime_context().gcs_address, tmp_path / "ran"
        for variables in ({}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}):
            refused = python(RUN_A_TASK, address, mark, **variables, **IMPATIENT)
            assert not mark.exists()
            assert "authentication" in refused.stderr.lower()
        admitted = python(RUN_A_TASK, address, mark, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token)
        assert mark.exists(), admitted.stderr

    def test_has_its_token_on_no_command_line_and_in_no_file(self, token, processes, scratch):
        assert len(token) == 64
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                assert token not in " ".join(process.cmdline())
        files = [path for path in scratch.rglob("*") if path.is_file()]
        assert any(path.name == "raylet.out" for path in files)
        assert [path for path in files if token.encode() in path.read_bytes()] == []

    def test_keeps_its_folder_and_its_shared_memory_from_other_users(self, pool, processes, scratch):
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        assert list(scratch.rglob("sockets/raylet"))
        pool.share(b"weights")
        modes = {}
        for process in processes:
            for file in Path(f"/proc/{process.pid}/fd").glob("*"):
                with suppress(FileNotFoundError):
                    if "plasma" in (name := str(file.readlink())) or "memfd:fedmeta" in name:
                        modes["plasma" in name, name] = stat.S_IMODE(file.stat().st_mode)
        assert {is_rays for is_rays, _ in modes} == {False, True}
        assert set(modes.values()) == {0o600}


@pytest.mark.parametrize("variables", [{}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-users-own"}])
def test_one_process_goes_back_and_forth_between_private_clusters_and_the_users_own(python, variables):
    outcome = python(BETWEEN_OWN_CLUSTERS, **variables)
    assert outcome.returncode == 0, outcome.stderr


def test_joining_a_users_cluster_without_its_token_says_so(python):
    outcome = python(WITHOUT_THE_USERS_TOKEN, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="the-users-own")
    assert outcome.stdout.splitlines()[-1] == "[2, 2]", outcome.stderr
    assert outcome.stderr.count("needs RAY_AUTH_MODE=token") == 2
    assert "Traceback" not in outcome.stderr
