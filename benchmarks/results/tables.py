"""Runs a study's arms, and prints a row for each."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import NamedTuple

from benchmarks.results.tuning import SEEDS, Arm, Bench, Changes, Summary

_COUNTED = {"evaluation.baselines": ["unigram", "bigram", "alone"], "server.rounds": 1}


class Accuracy(NamedTuple):
    """In percent, with its standard error over the seeds."""

    mean: float
    error: float | None

    @classmethod
    def of(cls, runs: Sequence[Summary], name: str) -> "Accuracy":
        values = [100 * run["accuracy"][name] for run in runs]
        return cls(mean(values), stdev(values) / len(values) ** 0.5 if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.error is None else f" ± {self.error:.2f}")


def compare(bench: Bench, arms: Mapping[str, Arm]) -> dict[str, Accuracy]:
    if len({arm.trials for arm in arms.values()}) > 1:
        raise ValueError("the arms have different numbers of trials")
    found = {}
    for name, arm in arms.items():
        chosen = bench.tune(name, arm)
        runs = bench.test(chosen, SEEDS if arm.is_federated else SEEDS[:1])
        found[name] = Accuracy.of(runs, arm.score)
        show_arm(name, arm, runs, ", ".join(str(chosen[key]) for axis in arm.axes for key in axis[0]))
    return found


def show_arm(name: str, arm: Arm, runs: Sequence[Summary], *remarks: str) -> None:
    show_row(name, Accuracy.of(runs, "meta") if arm.is_federated else "", Accuracy.of(runs, arm.score), *remarks)


def show_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def show_counted_baselines(bench: Bench, changes: Changes) -> None:
    (run,) = bench.test({**_COUNTED, **changes}, SEEDS[:1])
    baselines = ", ".join(f"{name} {run['accuracy'][name]:.2%}" for name in ("bigram", "alone", "unigram"))
    print(f"{baselines}. Clients: {run['groups']}. Scored words: {run['scored_words']:,}", flush=True)


def meets(name: str, value: float, target: float) -> bool:
    print(f"{name}: {value:.3f}, {'at least' if value >= target else 'BELOW'} {target}", flush=True)
    return value >= target
