"""Shakespeare under each privacy model at epsilon 9.2.

`python -m benchmarks.privacy_models tune` gives every arm the same number of trials on validation clients.
`python -m benchmarks.privacy_models` scores the scenario's own settings on test clients, over three seeds.
"""

import sys
from functools import cache
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

import fedmeta
from fedmeta.scenario.loading import scenario_for_arm
from fedmeta.scenario.schema import Arm

SCENARIO = Path(__file__).parent.parent / "scenarios" / "shakespeare.toml"
TUNING_SEED, SEEDS = 100, (0, 1, 2)
LEAST_RATIO = 1.7
IN_PROCESS, QUIET = {"simulation.workers": 0}, fedmeta.Observer()
RATE, STEPS = "evaluation.learning_rate", "evaluation.steps"

# Each arm's training key comes first. Every search starts from the middle values.
GRIDS: dict[Arm, dict[str, tuple[float, float, float]]] = {
    "local": {"privacy.local.clip": (0.01, 0.03, 0.1), RATE: (0.5, 1.0, 2.0), STEPS: (80, 160, 320)},
    "task_global": {"server.learning_rate": (0.9, 1.4, 2.2), RATE: (0.05, 0.15, 0.5), STEPS: (8, 20, 50)},
    "global": {"privacy.global.clip": (2, 4, 8), RATE: (0.15, 0.5, 1.5), STEPS: (15, 40, 100)},
    "none": {"client.learning_rate": (4, 8, 16), RATE: (0.05, 0.15, 0.5), STEPS: (8, 20, 50)},
}


def tune(arm: Arm) -> None:
    """One key after another, each at the best values so far: seven trials."""
    scenario, grid = scenario_for_arm(fedmeta.load_scenario(SCENARIO), arm), GRIDS[arm]
    tuning = {"seed": TUNING_SEED, "evaluation.group": "validation", "evaluation.baselines": [], **IN_PROCESS}
    with TemporaryDirectory() as folder:

        @cache
        def trial(*values: float) -> float:
            changes, out = dict(zip(grid, values, strict=True)), Path(folder, str(values[0]))
            # Resuming a finished run only scores it again.
            run = fedmeta.run(scenario, overrides=tuning | changes, out=out, resume=out.exists(), observer=QUIET)
            accuracy: float = run.metrics["accuracy"]["personalized"]
            print(f"{arm}: {changes}: {accuracy:.2%}", flush=True)
            return accuracy

        best = {key: values[1] for key, values in grid.items()}
        for key, values in grid.items():
            scores = {value: trial(*(best | {key: value}).values()) for value in values}
            best[key] = max(scores, key=scores.__getitem__)
    on_an_edge = [key for key, values in grid.items() if best[key] != values[1]]
    print(f"{arm}: the best is {best}; on an edge: {', '.join(on_an_edge) or 'nothing'}", flush=True)


def score() -> bool:
    accuracies: dict[str, list[float]] = {}
    for seed in SEEDS:
        with TemporaryDirectory() as out:
            comparison = fedmeta.compare(SCENARIO, overrides={"seed": seed, **IN_PROCESS}, out=out, observer=QUIET)
        for arm, result in comparison.arms.items():
            for stage in ("meta", "personalized"):
                accuracies.setdefault(f"{arm}, {stage}", []).append(result.metrics["accuracy"][stage])
    for name, values in accuracies.items():
        print(f"{name}: {mean(values):.2%} +- {stdev(values) / len(values) ** 0.5:.2%}")
    print("baselines:", ", ".join(f"{name} {value:.2%}" for name, value in comparison.baselines["accuracy"].items()))
    ratio = mean(accuracies["task_global, personalized"]) / mean(accuracies["local, personalized"])
    print(f"task-global over local: {ratio:.2f}")
    return ratio >= LEAST_RATIO


if __name__ == "__main__":
    if sys.argv[1:] == ["tune"]:
        for each in GRIDS:
            tune(each)
    else:
        sys.exit(0 if score() else 1)
