"""Tiny scenarios and runs. Every setting is spelt out, so that no test depends on a default."""

import json
import random

import torch

import fedmeta

_TINY = {
    "seed": 0,
    "data": {
        "source": "phones",
        "clients": 24,
        "records": 8,
        "vocabulary": 60,
        "window": 5,
        "min_records": 0,
        "validation_fraction": 0.0,
        "test_fraction": 0.2,
    },
    "model": {"embedding": 8, "hidden": 8, "layers": 1},
    "client": {
        "learning_rate": 1.0,
        "steps": 2,
        "batch_size": 4,
        "windows": 1,
        "nominal_records": 8,
        "max_participations": 1,
        "release": "last",
    },
    "server": {
        "rounds": 3,
        "cohort": 4,
        "weighting": "equal",
        "optimizer": "sgd",
        "learning_rate": 1.0,
        "momentum": 0.0,
        "schedule": "constant",
    },
    "privacy": {
        "protect": ["task_global"],
        "task_global": {"noise_multiplier": 2.0, "delta": 1e-5, "clip": 0.1},
        "local": {"noise_multiplier": 3.0, "delta": 1e-5, "clip": 0.2},
        "global": {"noise_multiplier": 1.5, "delta": 1e-5, "clip": 0.3},
    },
    "evaluation": {
        "holdout": "clients",
        "group": "test",
        "clients": 0,
        "every": 0,
        "steps": 2,
        "learning_rate": 0.5,
        "batch_size": 16,
        "baselines": [],
    },
    "simulation": {"workers": 0, "gradients": "fast"},
}

WIDE = {"data.vocabulary": 600, "model.embedding": 32, "model.hidden": 32}
"""About 45,000 parameters, whose deviation measures noise to a third of a percent."""


def tiny(overrides=None):
    """A scenario that runs in a fraction of a second. `overrides` has dotted keys, and None removes one."""
    return fedmeta.load_scenario(_TINY, overrides)


def run_tiny(out, overrides=None, **options):
    return fedmeta.run(tiny(overrides), out=out, **options)


def budget(name, epsilon):
    """The overrides that calibrate a mechanism's noise to an epsilon."""
    return {f"privacy.{name}.noise_multiplier": None, f"privacy.{name}.epsilon": epsilon}


def chatter(clients=20, records=6, seed=0):
    """Each client's lines of random words."""
    draw, words = random.Random(seed), ["red", "green", "blue", "cat", "dog", "runs", "sleeps"]
    return {f"user-{i}": [" ".join(draw.choices(words, k=4)) for _ in range(records)] for i in range(clients)}


def own_file(path, texts):
    """Writes each client's lines, and returns the overrides that read them."""
    rows = ({"client": client, "text": line} for client, lines in texts.items() for line in lines)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"data.source": str(path), "data.clients": None, "data.records": None, "data.public_fraction": 0.2}


def weights_of(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def contents(folder):
    """Every file's bytes, to show that nothing was written."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
