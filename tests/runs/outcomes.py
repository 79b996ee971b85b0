"""What a run that was disturbed must share with an unbroken one."""

import json
import sqlite3
from contextlib import closing

EVERY_FEATURE = {
    "privacy.protect": ["task_global", "local", "global"],
    "privacy.global.adaptive.vote_noise": 2.0,
    "client.max_participations": 2,
    "server": {"optimizer": "adam", "rounds": 4, "cohort": 8},
    "availability": {"online": 0.9, "dropout": 0.1},
}


def outcome(folder):
    """The model's bytes, every row of the ledger, and the rounds apart from their times and redos."""
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
        rows = list(ledger.iterdump())
    rounds = [
        json.loads(line) | {"seconds": 0, "redone": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]
    return (folder / "model.safetensors").read_bytes(), rows, rounds
