"""Four ways to train the input table, at one epsilon and with the same number of tuning trials."""

from functools import partial
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.adafest.corpus import pool_articles
from fedmeta import Observer, load_scenario
from fedmeta.data.federation.loaded import Federation
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import prepare
from fedmeta.runs.tasks import federation_of
from fedmeta.scenario.schema import Scenario
from fedmeta.simulation.launch import open_pool

SCENARIO = Path(__file__).with_name("wikipedia.toml")
TUNING_SEED, SEEDS = 100, (0, 1, 2)
ADAFEST = {"count_clip": 1.0, "noise_ratio": 0.8, "threshold": 2.68}
LEAST_WORDS, LEAST_SAVING, MOST_LOSS = 25_000, 60, 0.005

# A record's clip is shared among fewer parameters when rows are left out, so the stable rates differ.
DENSE_RATES, SPARSE_RATES, FROZEN_RATES = (600.0, 850.0, 1200.0), (280.0, 400.0, 560.0), (30.0, 60.0, 120.0)


class Outcome(NamedTuple):
    accuracy: float
    unigram: float
    rows: float
    """In a step, which is a whole update here."""
    bytes_an_update: float


def train(scenario: Scenario, federation: Federation, changes: dict[str, Any]) -> Outcome:
    # The federation is loaded once for all runs, which `fedmeta.run` would not do.
    preparation = prepare(load_scenario(scenario, changes), federation)
    with TemporaryDirectory() as out, open_run(preparation, RunFolder(out)) as run, open_pool(0) as pool:
        summary = run.finish(pool, Observer()).metrics
    updates, accuracy = summary["client_updates"], summary["accuracy"]
    rows = federation.vocabulary.size if summary["rows_sent"] is None else summary["rows_sent"] / updates
    return Outcome(accuracy["meta"], accuracy["unigram"], rows, summary["bytes_sent"] / updates)


def measure(
    scenario: Scenario, federation: Federation, name: str, rates: tuple[float, float, float], changes: dict[str, Any]
) -> Outcome:
    """Tune the learning rate on validation records, then average the test records' scores over the seeds."""
    tuning = changes | {"seed": TUNING_SEED, "evaluation.group": "validation"}
    tried = {rate: train(scenario, federation, tuning | {"client.learning_rate": rate}).accuracy for rate in rates}
    best = max(tried, key=tried.__getitem__)
    runs = [train(scenario, federation, changes | {"seed": seed, "client.learning_rate": best}) for seed in SEEDS]
    average = Outcome(*map(mean, zip(*runs, strict=True)))
    error = stdev(run.accuracy for run in runs) / len(runs) ** 0.5
    print(
        f"{name}: {average.accuracy:.2%} +- {error:.2%}, {average.rows:,.0f} rows and "
        f"{average.bytes_an_update / 1e3:,.0f} kB an update "
        f"(validation: {', '.join(f'{rate:g}: {score:.2%}' for rate, score in tried.items())}"
        f"{'; the best is on an edge' if tried[best] > tried[rates[1]] else ''})",
        flush=True,
    )
    return average


def compare_tables(articles: Path) -> bool:
    with TemporaryDirectory() as folder:
        return compare_arms(load_scenario(SCENARIO, pool_articles(articles, Path(folder))))


def compare_arms(scenario: Scenario) -> bool:
    federation = federation_of(scenario)
    holdout = prepare(scenario, federation).holdout
    tokens = np.concatenate([holdout.training_records(client).windows.ravel() for client in federation.training])
    occurring = len(np.unique(tokens[tokens >= 0]))
    print(f"{federation.vocabulary.size:,} rows, of which {occurring:,} occur in the training records", flush=True)
    arm = partial(measure, scenario, federation)
    sparse = arm("AdaFEST", SPARSE_RATES, {"client.adafest": ADAFEST})
    dense = arm("dense DP-SGD", DENSE_RATES, {})
    frozen = arm("frozen embedding", FROZEN_RATES, {"client.embedding_rows": 0})
    arm("commonest public words", SPARSE_RATES, {"client.embedding_rows": round(sparse.rows)})
    saving, loss = dense.rows / sparse.rows, dense.accuracy - sparse.accuracy
    print(f"unigram: {dense.unigram:.2%}. AdaFEST updates {saving:.0f} times fewer rows, and loses {loss:.2%}.")
    is_accurate = loss <= MOST_LOSS and sparse.accuracy > frozen.accuracy
    return occurring >= LEAST_WORDS and saving >= LEAST_SAVING and is_accurate
