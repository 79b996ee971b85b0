"""Each study prints its trials and its table, and returns whether it met its targets."""

from dataclasses import replace
from pathlib import Path
from statistics import mean

from benchmarks.results.arms import (
    PERSONALIZATIONS,
    RATES,
    outputs,
    personalizations,
    protected,
    public_only,
    unprotected,
)
from benchmarks.results.tables import Accuracy, compare, meets, show_counted_baselines, show_row
from benchmarks.results.tuning import Arm, Bench, Changes

_HERE = Path(__file__).parent
_SHAKESPEARE = _HERE.parent.parent / "scenarios" / "shakespeare.toml"
_DEPARTURES: dict[str, Changes] = {
    "the defaults": {},
    "equal weights": {"server.weighting": "equal"},
    "one window a record": {"client.windows": 1},
    "40 steps of personalization from rate 1": {"evaluation.steps": 40, "evaluation.learning_rate": 1.0},
    "server momentum 0.8": {"server.momentum": 0.8},
    "a constant server rate": {"server.schedule": "constant"},
    "four steps on batches of 12, averaged": {"client": {"steps": 4, "batch_size": 12, "release": "average"}},
    "three participations": {"client.max_participations": 3},
    "a warm start": {"model.warm_start": True},
}


def shakespeare(texts: Path, out: Path) -> bool:
    bench = Bench(_SHAKESPEARE, {}, out)
    sampled = {"client.batch_size": 16, "client.max_participations": 20, "server.cohort": 50, "server.rounds": 70}
    sizes = outputs(150, 60, 1000)
    scores = compare(
        bench,
        {
            "no privacy": unprotected({}, sizes),
            "task-global": protected("task_global", 9.2, {}, sizes),
            "global": protected("global", 9.2, sampled, sizes),
            "local": protected("local", 9.2, {}, sizes),
            "public_only": public_only(sizes),
        },
    )
    show_counted_baselines(bench, {"model.predicted_words": None})
    return all(
        [
            meets("task-global over no privacy", scores["task-global"].mean / scores["no privacy"].mean, 0.85),
            meets("task-global over local", scores["task-global"].mean / scores["local"].mean, 1.7),
        ]
    )


def ubuntu_irc(texts: Path, out: Path) -> bool:
    bench = Bench(_HERE / "ubuntu_irc.toml", {"data.source": str(texts / "ubuntu_irc.jsonl.gz")}, out)
    sizes = outputs(400, 150, 1000)
    arms = {"task-global": protected("task_global", 9.2, {}, sizes), "no privacy": unprotected({}, sizes)}
    scores = compare(bench, arms)
    show_counted_baselines(bench, {})
    return meets("task-global over no privacy", scores["task-global"].mean / scores["no privacy"].mean, 0.75)


def warm_start(texts: Path, out: Path) -> bool:
    """All arms have one model, so that they start from the same weights."""
    changes = {"data.source": str(texts / "ubuntu_irc.jsonl.gz"), "model.predicted_words": 1000}
    recipes, warm = personalizations((8, 0.3), (16, 0.3), (32, 0.3), (4, 1), (16, 1)), {"model.warm_start": True}
    arms = {
        "task-global": replace(protected("task_global", 9.2, warm), axes=[RATES, recipes]),
        "no privacy": replace(unprotected(warm), axes=[RATES, recipes]),
        "public_only": replace(public_only(), axes=[[*recipes, *personalizations((4, 0.1), (1, 0.1))]]),
    }
    private, plain, public = compare(Bench(_HERE / "ubuntu_irc.toml", changes, out), arms).values()
    return meets("share of the gain", (private.mean - public.mean) / (plain.mean - public.mean), 0.6)


def defaults(texts: Path, out: Path) -> bool:
    """The defaults beside one change at a time, on validation clients."""
    irc = {"data.source": str(texts / "ubuntu_irc.jsonl.gz"), "model.predicted_words": 150}
    benches = [Bench(_SHAKESPEARE, {}, out / "shakespeare"), Bench(_HERE / "ubuntu_irc.toml", irc, out / "ubuntu_irc")]
    shared = {**protected("task_global", 9.2, {}).changes, **PERSONALIZATIONS[0], "evaluation.group": "validation"}
    for name, changes in _DEPARTURES.items():
        figures = (Accuracy.of(bench.test({**shared, **changes}), "personalized") for bench in benches)
        show_row(name, *figures)
    return True


def hospitals(texts: Path, out: Path) -> bool:
    bench = Bench(_HERE / "mtsamples.toml", {"data.source": str(texts / "mtsamples.jsonl.gz")}, out)
    chosen = bench.tune("task-global", Arm({}, [RATES, PERSONALIZATIONS]))
    runs = bench.test({**chosen, "evaluation.baselines": ["alone", "public_only"]})
    names = ("alone", "public_only", "personalized")
    show_row("site", "scored words", "alone", "public_only", "private", "gain over alone")
    for of_site in zip(*(run["scored_clients"] for run in runs), strict=True):
        alone, public, private = (100 * mean(each["accuracy"][name] for each in of_site) for name in names)
        figures = (f"{each:.1f}" for each in (alone, public, private))
        show_row(of_site[0]["id"], f"{of_site[0]['scored_words']:,}", *figures, f"{private - alone:+.1f}")
    show_row("all", f"{runs[0]['scored_words']:,}", *(Accuracy.of(runs, name) for name in names))
    return True
