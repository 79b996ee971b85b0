"""Correlated global noise beside independent noise, at equal epsilon and equal client updates."""

import math
from pathlib import Path
from statistics import mean, stdev

from benchmarks.results.tables import Accuracy, meets, show_row
from benchmarks.results.tuning import RATE_FACTOR, TUNING_SEED, Bench, Changes

_EPSILONS = (8, 2)
_ARMS: dict[str, Changes] = {
    "correlated": {"privacy.global.noise": "correlated"},
    # The same turns, accounted for a client's four participations and not for every round: the strongest rival.
    "independent in turns": {"privacy.global.min_separation": 40},
    "independent, amplified": {},
}
_FIRST_FACTORS, _TRIALS = (2.0, 4.0), 4


def ubuntu_irc(texts: Path, out: Path) -> bool:
    bench = Bench(Path(__file__).with_suffix(".toml"), {"data.source": str(texts / "ubuntu_irc.jsonl.gz")}, out)
    verdicts = []
    for epsilon in _EPSILONS:
        correlated, independent, _ = (
            _perplexity(bench, f"epsilon {epsilon}, {name}", {"privacy.global.epsilon": epsilon, **changes})
            for name, changes in _ARMS.items()
        )
        lead = (independent[0] - correlated[0]) / (independent[1] + correlated[1])
        verdicts.append(meets("fall in perplexity, in standard errors", lead, 3))
    return all(verdicts)


def _perplexity(bench: Bench, name: str, changes: Changes) -> tuple[float, float]:
    """On test clients, with its standard error."""
    factor = _best_factor(bench, name, changes)
    runs = bench.test({**changes, RATE_FACTOR: factor})
    values = [run["perplexity"]["personalized"] for run in runs]
    middle, error = mean(values), stdev(values) / math.sqrt(len(values))
    updates = f"{mean(run['client_updates'] for run in runs):,.0f} updates"
    show_row(name, f"{middle:.2f} ± {error:.2f}", Accuracy.of(runs, "personalized"), f"rate {factor:.3g}", updates)
    return middle, error


def _best_factor(bench: Bench, name: str, changes: Changes) -> float:
    """On the automatic rate. The arms' best rates lie far apart, so each climbs to its own, in as many trials."""
    found: dict[float, float] = {}
    for trial in range(_TRIALS):
        factor = _FIRST_FACTORS[trial] if trial < len(_FIRST_FACTORS) else _next_factor(found)
        run = bench.run({"seed": TUNING_SEED, "evaluation.group": "validation", **changes, RATE_FACTOR: factor})
        found[factor] = run["perplexity"]["personalized"] or math.inf
    tried = "; ".join(f"rate {factor:.3g}: {found[factor]:.2f}" for factor in sorted(found))
    print(f"  {name}, on validation data: {tried}", flush=True)
    return min(found, key=found.__getitem__)


def _next_factor(found: dict[float, float]) -> float:
    factors, best = sorted(found), min(found, key=found.__getitem__)
    if best in (factors[0], factors[-1]):
        return best / 2 if best == factors[0] else best * 2
    place = factors.index(best)
    return math.sqrt(best * min(factors[place - 1], factors[place + 1], key=found.__getitem__))
