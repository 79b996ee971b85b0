"""Transfer risk on the quadratic task, against the number of tasks, their spread, their records and epsilon.

Run it from the repository's root: python -m benchmarks.transfer_risk
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.special import expit

import fedmeta
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.runs.preparation import prepare
from fedmeta.runs.summary import figures
from fedmeta.simulation.pool import InProcessPool

DIMENSION, COHORT = 16, 5
TUNING_SEED, SEEDS = 0, (1, 2, 3, 4, 5)
CLIPS, CLIENT_RATES = (1.0, 2.0), (1.0, 2.0)
PERSONAL_RATES = 9
SCENARIO = {
    "data": {"source": "quadratic", "dimension": DIMENSION, "noise": 0.5, "centre": 1.0, "clients": 1000},
    "client": {"steps": 2, "release": "average"},
    "server": {"cohort": COHORT, "learning_rate": 1.0, "schedule": "inverse"},
    "privacy": {"protect": ["task_global"], "task_global": {"delta": 1e-6}},
    # On this task, one full-batch step of the right length ends wherever any number of them can.
    "evaluation": {"clients": 50, "steps": 1, "batch_size": 1000},
    "simulation": {"workers": 0},
}
PANELS = {
    "tasks": ("training tasks, T", (25, 100, 400)),
    "spread": ("spread, V", (0.03, 0.1, 0.5, 2.0)),
    "records": ("records a task, m", (10, 40, 160)),
    "epsilon": ("task-global epsilon", (0.25, 1.0, 4.0)),
}

Overrides = dict[str, Any]


@dataclass(frozen=True)
class Point:
    tasks: int = 100
    spread: float = 0.1
    records: int = 40
    epsilon: float = 1.0

    def overrides(self, seed: int, group: str) -> Overrides:
        return {
            "seed": seed,
            "data": {"seed": seed, "spread": self.spread, "records": self.records},
            "client": {"nominal_records": self.records, "batch_size": self.records},
            "server.rounds": self.tasks // COHORT,
            "privacy.task_global.epsilon": self.epsilon,
            "evaluation.group": group,
        }


class Risks(NamedTuple):
    """One figure a seed."""

    personalized: list[float]
    alone_tuned: list[float]
    alone_ridge: list[float]


def train(overrides: Overrides) -> fedmeta.RunResult:
    with tempfile.TemporaryDirectory() as folder:
        # Silent, since the warning about delta counts the whole roster, most of which never trains here.
        return fedmeta.run(SCENARIO, overrides=overrides, out=folder, observer=fedmeta.Observer())


def personalized_risk(start: torch.Tensor, overrides: Overrides, rate: float) -> float:
    """Scores as a run does, without training again."""
    run = prepare(fedmeta.load_scenario(SCENARIO, overrides | {"evaluation.learning_rate": rate}))
    scores = Evaluator(run.plan.task, run.holdout, InProcessPool().run_all).score(start)
    loss = figures(run.plan.task, scores)["loss"]["personalized"]
    assert loss is not None
    return loss


def best_rate(start: torch.Tensor, overrides: Overrides, candidates: int) -> tuple[float, float]:
    """The least risk and its rate. The rates crowd at both ends: 0 keeps the start, and 1 forgets it."""
    rates = expit(np.linspace(-4, 4, candidates)).tolist()
    return min((personalized_risk(start, overrides, rate), rate) for rate in rates)


def tune(point: Point) -> tuple[Overrides, float]:
    """The meta-learner's settings and the lone learner's rate, each the best of equally many on validation clients."""
    validation, trials = point.overrides(TUNING_SEED, "validation"), []
    for clip, client_rate in itertools.product(CLIPS, CLIENT_RATES):
        settings = {"privacy.task_global.clip": clip, "client.learning_rate": client_rate}
        model = train(validation | settings | {"evaluation.clients": 0}).model
        risk, rate = best_rate(next(model.parameters()).detach().flatten(), validation, PERSONAL_RATES)
        trials.append((risk, settings | {"evaluation.learning_rate": rate}))
    _, alone_rate = best_rate(torch.zeros(DIMENSION), validation, len(trials) * PERSONAL_RATES)
    return min(trials, key=lambda trial: trial[0])[1], alone_rate


@cache
def measure(point: Point) -> Risks:
    settings, alone_rate = tune(point)
    risks = Risks([], [], [])
    for seed in SEEDS:
        test = point.overrides(seed, "test")
        loss = train(test | settings).metrics["loss"]
        risks.personalized.append(loss["personalized"])
        risks.alone_tuned.append(personalized_risk(torch.zeros(DIMENSION), test, alone_rate))
        risks.alone_ridge.append(loss["alone"])
    return risks


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return statistics.mean(values), statistics.stdev(values) / len(values) ** 0.5


def draw(results: dict[str, dict[float, Risks]], path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (key, by_value) in zip(panels, results.items(), strict=True):
        for field, label in (("personalized", "private meta-model, personalized"), ("alone_tuned", "alone")):
            means, errors = zip(*(mean_and_error(getattr(risks, field)) for risks in by_value.values()), strict=True)
            axes.errorbar(list(by_value), means, errors, label=label, marker="o", markersize=4, capsize=3)
        axes.set(xscale="log", yscale="log", xlabel=PANELS[key][0])
        axes.set_xticks(list(by_value), [f"{value:g}" for value in by_value])
        axes.set_xticks([], minor=True)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("transfer risk")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "transfer_risk"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/figures/transfer_risk.svg"))
    plot = parser.parse_args().plot
    torch.set_num_threads(1)
    results: dict[str, dict[float, Risks]] = {key: {} for key in PANELS}
    print("| varied | value | meta-model, personalized | alone, tuned | alone, ridge |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as baseline_cache:
        os.environ["XDG_CACHE_HOME"] = baseline_cache
        for key, (label, values) in PANELS.items():
            for value in values:
                risks = results[key][value] = measure(replace(Point(), **{key: value}))
                cells = ("{:.4f} ± {:.4f}".format(*mean_and_error(each)) for each in risks)
                print(f"| {label} | {value:g} | {' | '.join(cells)} |", flush=True)
    draw(results, plot)
    print(f"\n{time.process_time():.0f} CPU-seconds. The plot is {plot}")


if __name__ == "__main__":
    main()
