"""Shared noise at its defaults, beside own noise and no privacy. All start from the same public model."""

from pathlib import Path

from benchmarks.results.tables import Accuracy, meets, show_row
from benchmarks.results.tuning import SEEDS, Arm, Bench, Changes
from fedmeta import load_scenario
from fedmeta.runs.preparation import prepare

_HERE = Path(__file__).parent
_DEMO = _HERE.parent.parent / "scenarios" / "shakespeare_shared.toml"
_OWN_NOISE = {"privacy.secure_aggregation": False, "model.warm_start": True}
# The passes over the data that shared noise makes, in more rounds than noise would allow, with rates to suit.
_PASSES, _WINDOWS, _ROUNDS_AND_RATES = 8, 8, ((800, 0.01), (200, 0.03))


def shakespeare(texts: Path, out: Path) -> bool:
    bench = Bench(_DEMO, {}, out)
    shared, public = _shared(bench, {})
    _own_noise(bench)
    _share_of_the_gain(bench, shared, public)
    return _is_clear(shared, public)


def ubuntu_irc(texts: Path, out: Path) -> bool:
    bench = _bench(texts / "ubuntu_irc.jsonl.gz", out, {"evaluation.clients": 500})
    shared, public = _shared(bench, {})
    is_enough = meets("share of the gain", _share_of_the_gain(bench, shared, public), 0.7)
    _own_noise(bench)
    return _is_clear(*_shared(bench, {"privacy.task_global.epsilon": 1})) and is_enough


def wikipedia(texts: Path, out: Path) -> bool:
    bench = _bench(texts / "wikipedia.jsonl.gz", out, {"client.nominal_records": 24})
    shared, public = _shared(bench, {})
    _own_noise(bench)
    return meets("share of the gain", _share_of_the_gain(bench, shared, public), 0.6)


def medquad(texts: Path, out: Path) -> bool:
    """Nine institutes, with clinical notes as the public text."""
    data = {"data.public_fraction": None, "data.public": str(texts / "mtsamples.jsonl.gz")}
    sites = {"client.nominal_records": 600, "evaluation": {"holdout": "records", "records": 10}}
    bench = _bench(texts / "medquad.jsonl.gz", out, data | sites)
    runs = bench.test({"evaluation.baselines": ["alone", "public_only"]})
    names = ("alone", "public_only", "personalized")
    show_row("site", "scored words", *names)
    for of_site in zip(*(run["scored_clients"] for run in runs), strict=True):
        show_row(of_site[0]["id"], f"{of_site[0]['scored_words']:,}", *(Accuracy.of(of_site, name) for name in names))
    alone, public, shared = (Accuracy.of(runs, name) for name in names)
    show_row("all", f"{runs[0]['scored_words']:,}", alone, public, shared)
    return all([_is_clear(shared, alone), _is_clear(shared, public)])


def _bench(source: Path, out: Path, changes: Changes) -> Bench:
    return Bench(_HERE / "shared_noise.toml", {"data.source": str(source), **changes}, out)


def _shared(bench: Bench, changes: Changes) -> tuple[Accuracy, Accuracy]:
    runs = bench.test({**changes, "evaluation.baselines": ["public_only"]}, SEEDS[:1]) + bench.test(changes, SEEDS[1:])
    shared, public = Accuracy.of(runs, "personalized"), Accuracy.of(runs[:1], "public_only")
    show_row("shared noise", changes, shared, f"meta-model {Accuracy.of(runs, 'meta')}", f"public_only {public}")
    return shared, public


def _own_noise(bench: Bench) -> None:
    show_row("own noise", Accuracy.of(bench.test(_OWN_NOISE), "personalized"))


def _share_of_the_gain(bench: Bench, shared: Accuracy, public: Accuracy) -> float:
    clients = len(prepare(load_scenario(bench.scenario, bench.changes)).federation.training)
    steps = [
        {"server.cohort": clients * _PASSES // rounds, "server.learning_rate": rate}
        for rounds, rate in _ROUNDS_AND_RATES
    ]
    passes = {"client.max_participations": _PASSES, "client.windows": _WINDOWS, "server.optimizer": "adam"}
    whitening = [{"server.whitening": each} for each in (True, False)]
    chosen = bench.tune("no privacy", Arm(_OWN_NOISE | {"privacy.protect": []} | passes, [steps, whitening]))
    plain = Accuracy.of(bench.test(chosen), "personalized")
    share = (shared.mean - public.mean) / (plain.mean - public.mean)
    show_row("no privacy", plain, f"share of its gain {share:.0%}")
    return share


def _is_clear(shared: Accuracy, rival: Accuracy) -> bool:
    assert shared.error is not None
    return meets("gain in standard errors", (shared.mean - rival.mean) / (shared.error + (rival.error or 0)), 3)
