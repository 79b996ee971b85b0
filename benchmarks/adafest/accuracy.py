"""Four ways to train the input table, at one epsilon and with the same number of tuning trials."""

from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.adafest.corpus import pool_articles
from fedmeta import Observer, load_scenario
from fedmeta.data.federation import Federation
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import federation_of, prepare
from fedmeta.scenario.schema import Scenario
from fedmeta.simulation.launch import open_pool

SCENARIO = Path(__file__).with_name("wikipedia.toml")
TUNING_SEED, SEEDS = 100, (0, 1, 2)
LEARNING_RATES = (100.0, 200.0, 400.0)
ADAFEST = {"count_clip": 1.0, "noise_ratio": 1.5, "threshold": 2.45}


class Outcome(NamedTuple):
    accuracy: float
    unigram: float
    rows_a_step: float
    rows_an_update: float
    bytes_an_update: float


def train(scenario: Scenario, federation: Federation, changes: dict[str, Any]) -> Outcome:
    table_rows = federation.vocabulary.size
    rows_by_step = []

    def count_rows(optimizer: Optimizer, *_: object) -> None:
        gradient = optimizer.param_groups[0]["params"][0].grad
        if gradient.dim() == 2:  # The server's optimizer has one flat parameter.
            rows_by_step.append(len(gradient.values()) if gradient.is_sparse else table_rows)

    # The federation is loaded once for all runs, which `fedmeta.run` would not do.
    preparation = prepare(load_scenario(scenario, changes), federation)
    with (
        TemporaryDirectory() as out,
        open_run(preparation, RunFolder(out)) as run,
        open_pool(0) as pool,
        register_optimizer_step_pre_hook(count_rows),
    ):
        summary = run.finish(pool, Observer()).metrics
    updates, accuracy = summary["client_updates"], summary["accuracy"]
    rows = table_rows if summary["rows_sent"] is None else summary["rows_sent"] / updates
    return Outcome(accuracy["meta"], accuracy["unigram"], mean(rows_by_step), rows, summary["bytes_sent"] / updates)


def measure(name: str, scenario: Scenario, federation: Federation, changes: dict[str, Any]) -> Outcome:
    """Tune the learning rate on validation records, then average the test records' scores over the seeds."""
    tuning = changes | {"seed": TUNING_SEED, "evaluation.group": "validation"}
    tried = {
        rate: train(scenario, federation, tuning | {"client.learning_rate": rate}).accuracy for rate in LEARNING_RATES
    }
    best = max(tried, key=tried.__getitem__)
    runs = [train(scenario, federation, changes | {"seed": seed, "client.learning_rate": best}) for seed in SEEDS]
    average = Outcome(*map(mean, zip(*runs, strict=True)))
    error = stdev(run.accuracy for run in runs) / len(runs) ** 0.5
    print(
        f"{name}: {average.accuracy:.2%} +- {error:.2%}, {average.rows_a_step:,.0f} rows a step, "
        f"{average.rows_an_update:,.0f} rows and {average.bytes_an_update / 1e3:,.0f} kB an update "
        f"(validation: {', '.join(f'{rate:g}: {score:.2%}' for rate, score in tried.items())})",
        flush=True,
    )
    return average


def compare_tables(articles: Path) -> bool:
    with TemporaryDirectory() as folder:
        scenario = load_scenario(SCENARIO, pool_articles(articles, Path(folder)))
        federation = federation_of(scenario)
    tokens = np.concatenate([federation.records(client).windows.ravel() for client in federation.training])
    occurring = len(np.unique(tokens[tokens >= 0]))
    print(f"{federation.vocabulary.size:,} rows, of which {occurring:,} occur in the clients' text", flush=True)
    sparse = measure("AdaFEST", scenario, federation, {"client.adafest": ADAFEST})
    dense = measure("dense DP-SGD", scenario, federation, {})
    frozen = measure("frozen embedding", scenario, federation, {"client.embedding_rows": 0})
    measure("commonest public words", scenario, federation, {"client.embedding_rows": round(sparse.rows_a_step)})
    fewer = dense.rows_a_step / sparse.rows_a_step
    print(f"unigram: {dense.unigram:.2%}. AdaFEST updates {fewer:.0f} times fewer rows a step.")
    return fewer >= 60 and dense.accuracy - sparse.accuracy <= 0.005 and sparse.accuracy > frozen.accuracy
