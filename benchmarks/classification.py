"""SST-2 over ten sites: shared noise beside the same run without privacy. It exits with 1 if the target is missed.

`python -m benchmarks.classification FOLDER`, which has `train.tsv`, and GLUE's development set as `test.tsv`.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import torch

import fedmeta
from benchmarks.results.tables import meets, show_row
from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.runs.model_file import read_model

_SCENARIO = {
    "task": {"name": "classification", "labels": [0, 1]},
    "data": {"text_column": "sentence", "quotes": False, "split": {"clients": 10}},
    "client": {"nominal_records": 6000},
    # The held-back rows are phrases of sentences that train, so only the test file is scored.
    "evaluation": {"holdout": "records", "clients": 0},
}
_ARMS = {"shared noise": {"privacy.secure_aggregation": True}, "no privacy": {"privacy.protect": []}}


def accuracy_on(run: Path, file: Path) -> float:
    task, model = read_model(run)
    rows = pl.read_csv(file, separator="\t", quote_char=None)
    tokens = torch.from_numpy(ExampleEncoder(task.words, task.window).tokens(rows["sentence"].to_list()))
    with torch.no_grad():
        given = torch.cat([task.logits(model, each) for each in tokens.split(32)]).argmax(1)
    return 100 * float((given.numpy() == rows["label"].to_numpy()).mean())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classification", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    common = {"seed": options.seed, "data.source": options.folder / "train.tsv", "model.pretrained": options.model}
    scores = {}
    for name, changes in _ARMS.items():
        with TemporaryDirectory() as out:
            started = time.monotonic()
            run = fedmeta.run(_SCENARIO, overrides=common | changes, out=Path(out, "run"))
            minutes, scores[name] = (
                (time.monotonic() - started) / 60,
                accuracy_on(run.folder, options.folder / "test.tsv"),
            )
        show_row(name, f"{scores[name]:.1f}%", f"{minutes:.1f} min")
    return 0 if meets("points above no privacy", scores["shared noise"] - scores["no privacy"], -3) else 1


if __name__ == "__main__":
    sys.exit(main())
