"""distilgpt2 with LoRA at its defaults: shared noise, beside own noise and the same run without privacy."""

import time
from pathlib import Path

from benchmarks.results.tables import meets, show_row
from benchmarks.results.tuning import SEEDS, Bench, Changes, Summary
from fedmeta.simulation.launch import default_workers

_ALONE = {"privacy.secure_aggregation": False}


def ubuntu_irc(texts: Path, out: Path) -> bool:
    source = {"data.source": str(texts / "ubuntu_irc.jsonl.gz"), "simulation.workers": default_workers()}
    bench = Bench(Path(__file__).with_suffix(".toml"), source, out)
    shared = _run(bench, "shared noise", {"evaluation.baselines": ["public_only"]})
    plain = _run(bench, "no privacy", _ALONE | {"privacy.protect": []})
    # One round that leaves the model as it is.
    idle = {"privacy.protect": [], "server.rounds": 1, "server.cohort": 1, "server.learning_rate": 1e-30}
    start = _run(bench, "pretrained", _ALONE | idle | {"evaluation.passes": 0})["loss"]["meta"]
    show_row("public_only", *_cells(shared, "public_only"))
    own = _run(bench, "own noise", _ALONE)
    verdicts = []
    for score, before in (("meta", start), ("personalized", shared["loss"]["public_only"])):
        of_own, of_shared = ((before - each["loss"][score]) / (before - plain["loss"][score]) for each in (own, shared))
        show_row(f"part of the fall in {score} loss", f"own noise {of_own:.0%}", f"shared noise {of_shared:.0%}")
        verdicts.append(meets(f"part of the fall in {score} loss", of_shared, 0.7))
    return all(verdicts)


def _run(bench: Bench, name: str, changes: Changes) -> Summary:
    started = time.monotonic()
    (run,) = bench.test(changes, SEEDS[:1])
    show_row(name, *_cells(run, "meta"), *_cells(run, "personalized"), f"{(time.monotonic() - started) / 60:.1f} min")
    return run


def _cells(run: Summary, score: str) -> list[str]:
    return [f"{score}: loss {run['loss'][score]:.3f}", f"{run['accuracy'][score]:.2%} of words"]
