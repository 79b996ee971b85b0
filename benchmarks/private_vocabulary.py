"""`python -m benchmarks.private_vocabulary FILE`. FILE has the columns `client`, `record` and `text`.

For each unit and way of counting, it prints the test clients' tokens that a private vocabulary covers, as a share of
those that the 2,000 commonest tokens of the same training clients cover.
"""

import argparse
from pathlib import Path
from statistics import mean
from typing import Any

import fedmeta
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.text.windows import count_tokens
from fedmeta.runs.preparation import prepare
from fedmeta.runs.tasks import federation_of
from fedmeta.runs.vocabulary.drawing import SimulatedWords

SIZE = 2000
VARIANTS = {
    "record, pooled": (["task_global"], "pooled"),
    "client, pooled": (["global"], "pooled"),
    "both, pooled": (["task_global", "global"], "pooled"),
    "record, separate": (["task_global"], "separate"),
}


def covered(federation: Federation) -> float:
    assert federation.vocabulary is not None
    counts = [count_tokens(federation.records(client).windows, federation.vocabulary) for client in federation.test]
    tokens, unknown = map(sum, zip(*counts, strict=True))
    return float(1 - unknown / tokens)


def drawn(tables: dict[str, Any], changes: dict[str, Any]) -> tuple[int, float]:
    """The number of words, and what they cover."""
    preparation, source = prepare(fedmeta.load_scenario(tables, changes)), SimulatedWords()
    public = preparation.federation.vocabulary
    assert public is not None
    words = source.choose(preparation)[: preparation.federation.awaited_words]
    return len(words), covered(source.federation(preparation, public.extended(words)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--min-records", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variant", action="append", choices=VARIANTS)
    arguments = parser.parse_args()
    data = {"source": arguments.file, "record_column": "record", "vocabulary": SIZE}
    tables = {"data": data | {"min_records": arguments.min_records}}
    without_privacy = covered(federation_of(fedmeta.load_scenario(tables), protected=False))
    print(f"without privacy, {SIZE:,} tokens cover {without_privacy:.1%}")
    for name in arguments.variant or VARIANTS:
        protect, counting = VARIANTS[name]
        changes = {
            "privacy.protect": protect,
            "data.private_vocabulary": {"epsilon": arguments.epsilon, "counting": counting},
        }
        sizes, shares = zip(*(drawn(tables, changes | {"seed": seed}) for seed in range(arguments.seeds)), strict=True)
        low, middle, high = (summary(shares) / without_privacy for summary in (min, mean, max))
        print(f"{name}: {mean(sizes):,.0f} words, {middle:.1%} of that ({low:.1%} to {high:.1%})", flush=True)
