"""python -m benchmarks.protocols [NAME]... [--out DIR] [--figures DIR] [--workers N]"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import fedmeta
from fedmeta.cli.progress import TrialLines
from fedmeta.cli.sweep_tables import show_sweep
from fedmeta.studies.sweeping.analysis import log_slope
from fedmeta.studies.sweeping.result import Sweep

_TUNED = {
    "sweep.seeds": [0, 1],
    "sweep.rates": {"sgd": [1e-3, 2e-3, 4e-3, 8e-3], "signsgd": [3e-4, 6e-4, 12e-4, 24e-4]},
}

# By name: the scenario, its changes, and the plots that the docs show.
EXPERIMENTS: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "floors": ("quadratic", {}, ("score_by_epsilon",)),
    "tuned": ("quadratic", _TUNED, ()),
    "quiet": ("batch_noise", {}, ("score_by_epsilon",)),
    "noisy": ("batch_noise", {"data.noise": 48.0}, ("score_by_epsilon",)),
    "logistic": ("logistic", {}, ("best_rate",)),
    "language_a": ("language", {"sweep.protocol": "A"}, ("score_by_epsilon",)),
    "language_b": ("language", {}, ("score_by_epsilon",)),
}


def show_noise(sweep: Sweep) -> None:
    """The theory takes the noise to be proportional to 1/epsilon. Calibrated noise falls more slowly."""
    multipliers = {}
    for each in sweep.trials:
        (event,) = json.loads((each.folder / "privacy.json").read_text())["task_global"]["events"]
        multipliers[each.trial.setting.epsilon or 0] = event["noise_multiplier"]
    listed = ", ".join(f"{multipliers[epsilon]:.3g} at {epsilon:g}" for epsilon in sorted(multipliers))
    if slope := log_slope(multipliers.items()):
        print(f"Noise multiplier by epsilon: {listed} (slope {slope.value:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)}; left out, all")
    parser.add_argument("--out", type=Path, default=Path("runs/protocols"), help="a sweep found here is resumed")
    parser.add_argument("--figures", type=Path, help="copy the docs' plots to this folder")
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - EXPERIMENTS.keys():
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(EXPERIMENTS)}")
    for name in options.names or EXPERIMENTS:
        scenario, changes, plots = EXPERIMENTS[name]
        out = options.out / name
        sweep = fedmeta.sweep(
            Path(__file__).with_name(f"{scenario}.toml"),
            overrides=changes | {"simulation.workers": options.workers},
            out=out,
            resume=out.exists(),
            observer=TrialLines(),
        )
        show_sweep(sweep)
        show_noise(sweep)
        for plot in plots if options.figures else ():
            shutil.copy(out / f"{plot}.svg", options.figures / f"protocol_{name}_{plot}.svg")


if __name__ == "__main__":
    main()
