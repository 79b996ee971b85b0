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
IN_PROCESS, QUIET = {"simulation.workers": 0}, fedmeta.Observer()

TRAINING_KEYS: dict[Arm, str] = {
    "local": "privacy.local.clip",
    "task_global": "server.learning_rate",
    "global": "privacy.global.clip",
    "none": "client.learning_rate",
}
# Nine trials an arm, by the training key's value. A pair is personalisation's learning rate and steps.
TRIALS: dict[Arm, dict[float, list[tuple[float, int]]]] = {
    "local": {
        **{clip: [(1.0, 160)] for clip in (0.001, 0.003, 0.03, 0.1)},
        0.01: [(1.0, 160), (0.5, 160), (2.0, 160), (1.0, 80), (1.0, 320)],
    },
    "task_global": {
        **{rate: [(0.15, 20)] for rate in (0.9, 1.1, 1.75, 2.2)},
        1.4: [(0.15, 20), (0.05, 20), (0.5, 20), (0.15, 8), (0.15, 50)],
    },
    "global": {
        **{clip: [(0.5, 40)] for clip in (2, 8)},
        4: [(0.5, 40), (0.15, 40), (1.5, 40), (0.15, 15), (0.15, 100), (0.05, 15), (0.15, 6)],
    },
    "none": {
        **{rate: [(0.15, 20)] for rate in (4, 16)},
        8: [(0.15, 20), (0.05, 20), (0.5, 20), (0.05, 8), (0.05, 50), (0.015, 50), (0.05, 125)],
    },
}


def tune(arm: Arm) -> None:
    scenario = scenario_for_arm(fedmeta.load_scenario(SCENARIO), arm)
    keys = (TRAINING_KEYS[arm], "evaluation.learning_rate", "evaluation.steps")
    tuning = {"seed": TUNING_SEED, "evaluation.group": "validation", "evaluation.baselines": [], **IN_PROCESS}
    scores: dict[tuple[float, ...], float] = {}
    for value, personalisations in TRIALS[arm].items():
        with TemporaryDirectory() as out:
            for trial, (rate, steps) in enumerate(personalisations):
                changes = dict(zip(keys, (value, rate, steps), strict=True))
                # Resuming a finished run only scores it again.
                run = fedmeta.run(scenario, overrides=tuning | changes, out=out, resume=trial > 0, observer=QUIET)
                scores[value, rate, steps] = run.metrics["accuracy"]["personalized"]
                print(f"{arm}: {changes}: {scores[value, rate, steps]:.2%}", flush=True)
    for key, best, tried in zip(keys, max(scores, key=scores.__getitem__), zip(*scores, strict=True), strict=True):
        print(f"{arm}: the best {key} is {best}{'' if min(tried) < best < max(tried) else ', on an edge'}", flush=True)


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
        for each in TRIALS:
            tune(each)
    else:
        sys.exit(0 if score() else 1)
