"""`python -m benchmarks.real_text FOLDER [NAME...] [--tune KEY=VALUE...]`. FOLDER holds each NAME.jsonl.gz.

It scores each scenario on test data, and exits with 1 unless both the meta-model and its personalization beat the
unigram baseline. `--tune` scores other settings on validation data instead.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fedmeta
from fedmeta.scenario.loading import parse_assignments

SCENARIOS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
SEED, TUNING_SEED = 0, 100


def beats_unigram(name: str, folder: Path, changes: dict[str, Any]) -> bool:
    fixed = {"data.source": folder / f"{name}.jsonl.gz", "evaluation.baselines": ["unigram", "bigram"]}
    overrides, started = fixed | {"simulation.workers": 0} | changes, time.process_time()
    with TemporaryDirectory() as out:
        run = fedmeta.run(SCENARIOS[name], overrides=overrides, out=out, observer=fedmeta.Observer())
    metrics, accuracy, guarantee = run.metrics, run.metrics["accuracy"], run.guarantees.task_global
    scores = ", ".join(f"{model} {score:.2%}" for model, score in accuracy.items() if score is not None)
    print(
        f"{name}: {metrics['clients']:,} clients, {metrics['client_updates']:,} updates, epsilon "
        f"{guarantee.epsilon:.2f}, delta {guarantee.delta:g}, {time.process_time() - started:.0f} s of CPU; "
        f"{metrics['scored_words']:,} words scored: {scores}",
        flush=True,
    )
    return min(accuracy["meta"], accuracy["personalized"]) > accuracy["unigram"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--tune", nargs="*", metavar="KEY=VALUE", help="score validation data, with these changes")
    arguments = parser.parse_args()
    settings = {"seed": SEED}
    if arguments.tune is not None:
        settings = {"seed": TUNING_SEED, "evaluation.group": "validation"} | parse_assignments(arguments.tune)
    verdicts = [beats_unigram(name, arguments.folder, settings) for name in arguments.names]
    sys.exit(0 if all(verdicts) else 1)
