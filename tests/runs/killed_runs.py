"""Kills the scenario in argv[1] at seeded random lines, and resumes it. The folders go under argv[2].

Each run is a fork of this process, which has paid for the imports and has no test runner's threads.
"""

import json
import os
import random
import signal
import sys
from functools import cache
from pathlib import Path

import fedmeta
from fedmeta.server import checkpoint

SCENARIO, ROOT = sys.argv[1], Path(sys.argv[2])
TRACED = ("fedmeta/runs/", "fedmeta/server/", "fedmeta/files.py", "fedmeta/privacy/ledger.py")
KILLS = {"start-up": 1, "creation": 2, "charge": 2, "round": 1, "checkpoint": 2, "final writes": 2}


@cache
def is_traced(file):
    return any(part in file for part in TRACED)


def stage(frame, out):
    names = set()
    while frame:
        names.add(frame.f_code.co_qualname)
        frame = frame.f_back
    if "OpenRun.finish" not in names:
        return "start-up" if not out.exists() else "creation" if not (out / "summary.json").exists() else "end"
    stages = {"Checkpoint.save": "checkpoint", "Ledger.charge": "charge", "OpenRun._train": "round"}
    return next((each for name, each in stages.items() if name in names), "final writes")


def traced_run(out, on_line):
    def trace_lines(frame, event, _):
        if event == "line":
            on_line(stage(frame, out))
        return trace_lines

    sys.settrace(lambda frame, *_: trace_lines if is_traced(frame.f_code.co_filename) else None)
    fedmeta.run(SCENARIO, out=out)
    sys.settrace(None)


def kill_and_resume(out, fatal_stage, lines_left):
    def die_when_due(current):
        nonlocal lines_left
        lines_left -= current == fatal_stage
        if lines_left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            traced_run(out, die_when_due)
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    wrote_anything = out.exists() and any(each.name != ".lock" for each in out.iterdir())
    fedmeta.run(SCENARIO, out=out, resume=wrote_anything)
    return {"stage": fatal_stage, "status": status, "folder": str(out)}


checkpoint._WORK_PER_SAVE = 0  # One a round, so that every run has the same lines.
fedmeta.run(SCENARIO, out=ROOT / "whole")
lines, draw = [], random.Random(0)
traced_run(ROOT / "traced", lines.append)
moments = [(name, line) for name, kills in KILLS.items() for line in draw.sample(range(lines.count(name)), kills)]
print(json.dumps([kill_and_resume(ROOT / f"{name} {line}", name, line) for name, line in moments]))
