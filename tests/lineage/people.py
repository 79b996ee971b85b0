"""Users' text, and what is published of a run on it."""

import json
import random

WORDS = [first + second for first in "bcdfghjklm" for second in ("ara", "elo", "inu", "oka", "uti")]
TWO_TRIALS = {"grid": {"client.learning_rate": [0.5, 1.0]}}


def messages(seed=0, clients=20, records=8, words=5):
    draw = random.Random(seed)
    return {f"user-{i}": [" ".join(draw.choices(WORDS, k=words)) for _ in range(records)] for i in range(clients)}


def published(folder):
    return json.loads((folder / "privacy.json").read_text())


def epsilon(folder):
    return published(folder)["task_global"]["epsilon"]


def child_of(folder):
    return {"model.weights": str(folder), "data.tokenizer": str(folder / "tokenizer.json")}
