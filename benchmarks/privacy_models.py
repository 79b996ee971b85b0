"""Shakespeare under each privacy model at epsilon 9.2.

`python -m benchmarks.privacy_models tune` gives every arm the same number of trials on validation clients.
`python -m benchmarks.privacy_models` scores the scenario's own settings on test clients, over three seeds.
"""

import sys
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

import fedmeta
from fedmeta.scenario.loading import scenario_for_arm
from fedmeta.scenario.schema import Arm

SCENARIO = Path(__file__).parent.parent / "scenarios" / "shakespeare.toml"
TUNING_SEED, SEEDS = 100, (0, 1, 2)
LEAST_RATIO = 1.7

TRAINING_GRIDS: dict[Arm, tuple[str, tuple[float, ...]]] = {
    "local": ("privacy.local.clip", (0.01, 0.03, 0.1, 0.3)),
    "task_global": ("server.learning_rate", (1.0, 1.7, 2.8, 4.5)),
    "global": ("privacy.global.clip", (0.5, 1, 2, 4)),
    "none": ("client.learning_rate", (1, 2, 4, 8)),
}
PERSONALISATION_GRID = ((0.1, 10), (0.5, 20), (1.0, 60))


def tune(arm: Arm) -> None:
    scenario = scenario_for_arm(fedmeta.load_scenario(SCENARIO), arm)
    key, values = TRAINING_GRIDS[arm]
    quiet = {"seed": TUNING_SEED, "evaluation.group": "validation", "evaluation.baselines": [], "simulation.workers": 0}
    for value in values:
        with TemporaryDirectory() as out:
            for trial, (rate, steps) in enumerate(PERSONALISATION_GRID):
                changes = quiet | {key: value, "evaluation.learning_rate": rate, "evaluation.steps": steps}
                # Resuming a finished run only scores it again.
                run = fedmeta.run(scenario, overrides=changes, out=out, resume=trial > 0, observer=fedmeta.Observer())
                scores = run.metrics["accuracy"]
                print(f"{arm}: {key} = {value}, {steps} steps at {rate}: {scores['personalized']:.2%}", flush=True)


def score() -> bool:
    accuracies: dict[str, list[float]] = {}
    for seed in SEEDS:
        with TemporaryDirectory() as out:
            comparison = fedmeta.compare(SCENARIO, overrides={"seed": seed}, out=out, observer=fedmeta.Observer())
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
        for each in TRAINING_GRIDS:
            tune(each)
    else:
        sys.exit(0 if score() else 1)
