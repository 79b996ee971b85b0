"""Runs one contender in processes of its own, so that none inherits another's imports or memory."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.speed.workloads import WINDOWS, WORKERS, Workload
from fedmeta.simulation.ray_cluster import WORKER_ENVIRONMENT

FEDMETA, ONE_WORKER, PFL = "fedmeta", "fedmeta, one worker", "pfl, no privacy"
ON_THE_CPU = "fedmeta on the CPU"
OPACUS_MODES = {"Flower + Opacus, default": "hooks", "Flower + Opacus, ghost": "ghost"}

_ROOT = Path(__file__).parents[2]
# Flower reads the first two on import. All contenders get the allocator settings of fedmeta's workers.
_ENVIRONMENT = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", **WORKER_ENVIRONMENT}


class ContenderError(Exception):
    pass


def pfl_python(environment: Path) -> Path:
    """pfl needs an older dp-accounting, so it gets an environment of its own, with the same torch."""
    python = environment / "bin" / "python"
    if not any(environment.glob("lib/*/site-packages/pfl")):
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "pfl==0.6.*", torch], check=True)
    return python.absolute()


def measure(
    contender: str, workload: Workload, folder: Path, pfl: Path | None = None, *, weigh: bool = False
) -> dict[str, float]:
    """`rate` is client updates a second after the first round. With `weigh`, `memory` is the peak of all processes."""
    fields, result, log = json.dumps(asdict(workload)), folder / "result.json", folder / "contender.log"
    if contender == PFL:
        command = [pfl, "-m", "benchmarks.speed.pfl_run", fields, folder / WINDOWS, result]
        shared = {"PFL_WORKER_ADDRESSES": ",".join([_free_address()] * WORKERS), "GLOO_SOCKET_IFNAME": _loopback()}
        environments = [shared | {"PFL_WORKER_RANK": str(rank)} for rank in range(WORKERS)]
    else:
        command, environments = [sys.executable, "-m", __name__, contender, fields, folder, result], [{}]
    memory = 0
    with log.open("w") as output:
        processes = [
            subprocess.Popen(command, cwd=_ROOT, env=os.environ | _ENVIRONMENT | own, stdout=output, stderr=output)
            for own in environments
        ]
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            memory = max(memory, _memory_of_children()) if weigh else 0
            time.sleep(1)
    for process in processes:
        process.kill()
    if any(statuses):
        raise ContenderError(f"{log.read_text()}\n{contender} failed on {workload.name}")
    return json.loads(result.read_text()) | ({"memory": memory} if weigh else {})


def _memory_of_children() -> int:
    """Pages that processes share count once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            usage = process.memory_full_info()
            total += getattr(usage, "pss", usage.uss)
    return total


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def _loopback() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _run(contender: str, workload: Workload, folder: Path) -> dict[str, float]:
    # Imported late: fedmeta's process must not load Opacus.
    if contender in OPACUS_MODES:
        from benchmarks.speed import opacus_run

        return {"rate": opacus_run.updates_per_second(workload, folder, OPACUS_MODES[contender])}
    from benchmarks.speed import fedmeta_run

    if contender == ONE_WORKER:  # Half the rounds take it as long.
        return fedmeta_run.measure(replace(workload, rounds=workload.rounds // 2 + 1), folder, workers=1)
    return fedmeta_run.measure(workload, folder, WORKERS)


if __name__ == "__main__":
    name, workload_fields, data, destination = sys.argv[1:]
    Path(destination).write_text(json.dumps(_run(name, Workload(**json.loads(workload_fields)), Path(data))))
