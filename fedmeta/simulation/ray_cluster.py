"""Starts a private Ray cluster, or joins the user's.

A private one listens on loopback, answers only to a secret of its own, and contacts no outside address.
"""

import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedmeta.errors import FedmetaError, InputError

WORKER_ENVIRONMENT = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "OMP_NUM_THREADS": "1",
    # glibc would otherwise hand each step's activations back to the kernel and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
_PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
}
_PRIVATE_NAMESPACE = "fedmeta-private"
_SECONDS_TO_ANSWER = 10


@dataclass(frozen=True)
class Access:
    """What it takes to use a private cluster."""

    address: str
    token: str = field(repr=False)


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def worker_runtime_environment() -> dict[str, Any] | None:
    """None on a private cluster, whose workers have it already. A run inside another run joins such a cluster too."""
    import ray

    return None if ray.get_runtime_context().namespace == _PRIVATE_NAMESPACE else {"env_vars": WORKER_ENVIRONMENT}


@contextmanager
def private_cluster(workers: int, *, lean: bool = True) -> Iterator[Callable[[], Access]]:
    """It starts in the background. The function that is yielded waits for it, and returns the way in.

    A lean cluster takes 170 MB less, and cannot make the runtime environments that other users of Ray may need.
    """
    token = secrets.token_hex(32)
    head = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("ray_head.py"), str(workers), "lean" if lean else "whole"],
        env={**os.environ, **WORKER_ENVIRONMENT, **_PRIVATE_ENVIRONMENT, **_authentication(token)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,  # Ctrl-C is for the driver, which may want to finish its round.
    )

    def access() -> Access:
        assert head.stdout is not None
        answer: dict[str, str] = next((json.loads(line) for line in head.stdout if line.startswith(b"{")), {})
        if "address" not in answer:
            cause = answer.get("error", "its process ended")
            raise FedmetaError(f"Ray did not start ({cause}); simulation.workers = 0 runs without it")
        return Access(answer["address"], token)

    try:
        yield access
    finally:
        head.communicate(b"\n")


@contextmanager
def connection_on_loopback(access: Access) -> Iterator[None]:
    from unittest.mock import patch

    # Ray would swap the address for this machine's outer one. It read the variable for that on import.
    # Under `uv run` or a hook, it would also ask for a runtime environment, which a lean cluster cannot make.
    with (
        patch.multiple("ray._private.ray_constants", ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        _presenting(access.token),
        _connection(access.address, namespace=_PRIVATE_NAMESPACE, _skip_env_hook=True),
    ):
        yield


def _authentication(token: str) -> dict[str, str]:
    """Only its owner can read a process's environment. This token wins over one in a file."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}


@contextmanager
def _presenting(token: str) -> Iterator[None]:
    """Afterwards this process has the user's own settings again, for the user's own clusters."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    def set_variables(variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # Ray reads the mode and the token once, and keeps them.
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    # `patch.dict` would also undo what the user's code sets during the run.
    before = {name: os.environ.get(name) for name in _authentication(token)}
    try:
        set_variables(_authentication(token))
        yield
    finally:
        set_variables(before)


@contextmanager
def connection_to_users_cluster(address: str) -> Iterator[None]:
    """The cluster is left running."""
    from ray.exceptions import AuthenticationError

    with ExitStack() as stack:
        try:
            if address != "auto":
                # Ray itself would try a wrong address for many minutes.
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER).close()
            stack.enter_context(_connection(address))
        except (OSError, RuntimeError, ValueError, OverflowError, AuthenticationError) as error:
            raise InputError(
                f"simulation.address is {address!r}, and no Ray cluster there can be joined ({error}). "
                "One that has a token needs RAY_AUTH_MODE=token here too, and that token"
            ) from None
        yield


@contextmanager
def _connection(address: str, **options: Any) -> Iterator[None]:
    import ray

    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # a tip that the workers follow
            ray.init(address=address, logging_level=logging.ERROR, **options)
        yield
    finally:
        ray.shutdown()
