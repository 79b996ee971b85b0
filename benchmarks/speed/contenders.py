"""Runs one contender in a process of its own, so that none inherits another's imports or memory."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed.workloads import Workload

FEDMETA = "fedmeta"
PEER_MODES = {"Flower + Opacus, default": "hooks", "Flower + Opacus, ghost": "ghost"}
CONTENDERS = (FEDMETA, *PEER_MODES)

_ROOT = Path(__file__).parents[2]
_RATE = "rate.txt"
# Flower reads these on import, here and in Ray's workers.
_OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


class ContenderError(Exception):
    pass


def measure(contender: str, workload: Workload, folder: Path) -> float:
    """Client updates a second after the first round, on the data in `folder`."""
    command = [sys.executable, "-m", __name__, contender, json.dumps(asdict(workload)), str(folder)]
    log = folder / "contender.log"
    with log.open("w") as output:
        done = subprocess.run(command, cwd=_ROOT, env=os.environ | _OFFLINE, stdout=output, stderr=output)
    if done.returncode:
        raise ContenderError(f"{log.read_text()}\n{contender} failed on {workload.name} with status {done.returncode}")
    return float((folder / _RATE).read_text())


def _run(contender: str, workload: Workload, folder: Path) -> float:
    # Imported late: fedmeta's process must not load Opacus, and the parent needs neither.
    if contender == FEDMETA:
        from benchmarks.speed import fedmeta_run

        return fedmeta_run.updates_per_second(workload, folder)
    from benchmarks.speed import peer_run

    return peer_run.updates_per_second(workload, folder, PEER_MODES[contender])


if __name__ == "__main__":
    name, fields, path = sys.argv[1:]
    Path(path, _RATE).write_text(str(_run(name, Workload(**json.loads(fields)), Path(path))))
