"""Kills the scenario in argv[1] at seeded random moments, and resumes it. The folders go under argv[2].

A moment is seen from outside the package: an operation on a file of the run's folder, or a statement to its ledger.
Each run is a fork of this process, which has paid for the imports and has no test runner's threads.
"""

import json
import os
import random
import signal
import sqlite3
import sys
from collections import Counter
from pathlib import Path

import fedmeta

SCENARIO, ROOT = sys.argv[1], Path(sys.argv[2])
KILLS = {
    "scenario.toml": 1,
    ".unbegun": 1,
    "INSERT": 2,
    "COMMIT": 1,
    "metrics": 2,
    "checkpoint": 1,
    "model": 1,
    "summary": 1,
}
watchers = []


def notice(what):
    for watcher in watchers:
        for name in (name for name in KILLS if what.startswith(name)):
            watcher(name)


def on_audit_event(event, arguments):
    if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(f"{ROOT}/run "):
        notice(Path(arguments[0]).name)


def connect(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(notice)
    return connection


def kill_and_resume(name, turn):
    out, seen = ROOT / f"run {name} {turn}", Counter()

    def die_when_due(current):
        if (current, seen[current]) == (name, turn):
            os.kill(os.getpid(), signal.SIGKILL)
        seen[current] += 1

    if not (child := os.fork()):
        try:
            watchers.append(die_when_due)
            fedmeta.run(SCENARIO, out=out)
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    wrote_anything = out.exists() and any(each.name != ".lock" for each in out.iterdir())
    fedmeta.run(SCENARIO, out=out, resume=wrote_anything)
    return {"status": status, "folder": str(out)}


sys.addaudithook(on_audit_event)
sqlite3.connect = connect
fedmeta.run(SCENARIO, out=ROOT / "whole")
watchers.append((moments := []).append)
fedmeta.run(SCENARIO, out=ROOT / "run watched")
watchers.clear()
# How often a run saves depends on its speed, but the first and the last checkpoint are each opened and renamed.
counts, draw = Counter(moments), random.Random(0)
counts["checkpoint"] = 4
turns = [(name, turn) for name, kills in KILLS.items() for turn in draw.sample(range(counts[name]), kills)]
print(json.dumps([kill_and_resume(name, turn) for name, turn in turns]))
