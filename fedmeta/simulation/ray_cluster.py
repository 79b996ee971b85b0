"""Starts and stops a private Ray cluster that listens on loopback and contacts no outside address."""

import logging
import os
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
from ray._private import ray_constants

# The store fills to its limit before it evicts, and by default that is a third of the machine.
_OBJECT_STORE_BYTES_PER_WORKER = 300 << 20

_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "OMP_NUM_THREADS": "1",
    # glibc would otherwise hand each step's activations back to the kernel and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


@contextmanager
def ray_cluster(workers: int) -> Iterator[None]:
    """A cluster that the caller has already joined is used as it is, and left running."""
    if ray.is_initialized():
        yield
        return
    # Ray's sockets live here, and their paths may be only about 100 characters long.
    with TemporaryDirectory(prefix="fedmeta-", dir="/tmp" if os.name == "posix" else None) as scratch:
        # Even with statistics off, Ray probes cloud metadata addresses unless its home holds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        home = {"HOME": scratch, "USERPROFILE": scratch, "PYTHONUSERBASE": site.getuserbase()}
        # This process read the variable for loopback when it imported Ray.
        was_cluster, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with _environment(_RAY_ENVIRONMENT | home):
                ray.init(
                    address="local",
                    num_cpus=workers,
                    num_gpus=0,
                    object_store_memory=_OBJECT_STORE_BYTES_PER_WORKER * (workers + 1),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _temp_dir=scratch,
                )
            yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = was_cluster


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Variables for the processes that start meanwhile."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
