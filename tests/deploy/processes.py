"""Real programs on loopback, for the tests that need them."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def require(*programs):
    for program in programs:
        if shutil.which(program, path=PATH) is None:
            # CI installs them, and must not pass without these tests.
            stop = pytest.fail if os.environ.get("FEDMETA_REQUIRE_PROGRAMS") else pytest.skip
            stop(f"{program} is not installed, and this test runs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@cache
def _deaf_socket():
    """Bound, so that nothing else takes its port, and never listening."""
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    return deaf


def dead_address():
    return f"127.0.0.1:{_deaf_socket().getsockname()[1]}"


def dead_proxy():
    return f"http://{dead_address()}"


def environment(home, **more):
    """Flower's outbound defaults are off, and no proxy stands between two processes."""
    inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "PYTHONUNBUFFERED": "1"}
    return inherited | quiet | {"PATH": PATH, "FLWR_HOME": str(home), "OMP_NUM_THREADS": "1"} | more


def wait_for(condition, what, seconds=180, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


class Program:
    """A process with its children, and one log over all of its starts."""

    def __init__(self, command, folder, env, log):
        self.command, self.folder, self.env, self._log = command, folder, env, log
        self.process, self.starts = None, 0

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.started, self.starts = time.monotonic(), self.starts + 1
        return self

    @property
    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    @property
    def status(self):
        return self.process.poll() if self.process else None

    def finish(self, seconds=180):
        return self.process.wait(seconds)

    def kill(self):
        """kill -9, of all that would die with a container."""
        if (process := self.process) is None or process.poll() is not None:
            return
        for each in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
