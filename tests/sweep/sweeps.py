"""Tiny sweeps."""

import csv

import fedmeta
from tests.support import tiny

EPSILON, RATE, OPTIMIZER = "privacy.task_global.epsilon", "client.learning_rate", "client.optimizer"

TEXT = {"data.validation_fraction": 0.2, "evaluation.clients": 3}
QUADRATIC = TEXT | {
    "data.source": "quadratic",
    "data.vocabulary": None,
    "data.window": None,
    "model": None,
    "client.batch_size": 8,
    "privacy.task_global.clip": 2.0,
}


def sweep_tiny(out, table, overrides=QUADRATIC, **options):
    return fedmeta.sweep(tiny({**overrides, "sweep": table}), out=out, **options)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
