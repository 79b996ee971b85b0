"""Each study prints its trials and its table, and returns whether it met its targets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.results.arms import PERSONALISATIONS, RATES, outputs, protected, public_only, unprotected
from benchmarks.results.corpora import write_tasks
from benchmarks.results.tuning import SEEDS, Arm, Bench, Changes, Summary

_HERE = Path(__file__).parent
_SHAKESPEARE = _HERE.parent.parent / "scenarios" / "shakespeare.toml"
_EPSILONS = (9.2, 3.0, 1.0)
_COUNTED = {"evaluation.baselines": ["unigram", "bigram", "alone"], "server.rounds": 1}
_DEPARTURES: dict[str, Changes] = {
    "the defaults": {},
    "equal weights": {"server.weighting": "equal"},
    "one window a record": {"client.windows": 1},
    "40 steps of personalisation from rate 1": {"evaluation.steps": 40, "evaluation.learning_rate": 1.0},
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
    scores = _compare(
        bench,
        {
            "no privacy": unprotected({}, sizes),
            "task-global": protected("task_global", 9.2, {}, sizes),
            "global": protected("global", 9.2, sampled, sizes),
            "local": protected("local", 9.2, {}, sizes),
            "public_only": public_only(sizes),
        },
    )
    _show_counted(bench, {"model.predicted_words": None})
    return all(
        [
            _meets("task-global over no privacy", scores["task-global"] / scores["no privacy"], 0.85),
            _meets("task-global over local", scores["task-global"] / scores["local"], 1.7),
        ]
    )


def ubuntu_irc(texts: Path, out: Path) -> bool:
    bench = Bench(_HERE / "ubuntu_irc.toml", {"data.source": str(texts / "ubuntu_irc.jsonl.gz")}, out)
    sizes, warm = outputs(400, 150, 1000), {"model.warm_start": True}
    scores = _compare(
        bench,
        {
            "task-global": protected("task_global", 9.2, {}, sizes),
            "no privacy": unprotected({}, sizes),
            "warm, task-global": protected("task_global", 9.2, warm, sizes),
            "warm, no privacy": unprotected(warm, sizes),
            "public_only": public_only(sizes),
        },
    )
    _show_counted(bench, {})
    private, plain = (scores[f"warm, {name}"] - scores["public_only"] for name in ("task-global", "no privacy"))
    return all(
        [
            _meets("task-global over no privacy", scores["task-global"] / scores["no privacy"], 0.75),
            _meets("share of the warm gain", private / plain, 0.6),
        ]
    )


def defaults(texts: Path, out: Path) -> bool:
    """The defaults beside one change at a time, on validation clients."""
    irc = {"data.source": str(texts / "ubuntu_irc.jsonl.gz"), "model.predicted_words": 150}
    benches = [Bench(_SHAKESPEARE, {}, out / "shakespeare"), Bench(_HERE / "ubuntu_irc.toml", irc, out / "ubuntu_irc")]
    shared = {**protected("task_global", 9.2, {}).changes, "evaluation.group": "validation"}
    for name, changes in _DEPARTURES.items():
        figures = (_figure(bench.test({**shared, **changes}), "personalized") for bench in benches)
        print(f"| {name} | {' | '.join(figures)} |", flush=True)
    return True


def hospitals(texts: Path, out: Path) -> bool:
    bench = Bench(_HERE / "mtsamples.toml", {"data.source": str(texts / "mtsamples.jsonl.gz")}, out)
    chosen = bench.tune("task-global", Arm({}, [RATES, PERSONALISATIONS]))
    runs = bench.test({**chosen, "evaluation.baselines": ["alone", "public_only"]})
    names = ("alone", "public_only", "personalized")
    print("| site | scored words | alone | public_only | private | gain over alone |")
    for of_site in zip(*(run["scored_clients"] for run in runs), strict=True):
        alone, public, private = (mean(each["accuracy"][name] for each in of_site) for name in names)
        site, words = of_site[0]["id"], of_site[0]["scored_words"]
        print(f"| {site} | {words:,} | {alone:.1%} | {public:.1%} | {private:.1%} | {100 * (private - alone):+.1f} |")
    print(f"| all | {runs[0]['scored_words']:,} | {' | '.join(_figure(runs, name) for name in names)} |")
    return True


class PaperTasks:
    """The paper's tasks, with a small model over three seeds, or with the paper's for one."""

    def __init__(self, name: str, words: int, converged: Changes, sampled: Changes, large: Changes) -> None:
        self._name, self._words, self._large = name, words, large
        self._arms = {"no privacy": unprotected({})}
        for epsilon in _EPSILONS:
            self._arms[f"task-global, {epsilon:g}"] = protected("task_global", epsilon, {})
            self._arms[f"global, {epsilon:g}"] = protected("global", epsilon, sampled)
            self._arms[f"local, {epsilon:g}"] = protected("local", epsilon, {})
        self._arms |= {"public_only": public_only(), "no privacy, converged": unprotected(converged)}

    def small_model(self, texts: Path, out: Path) -> bool:
        bench = self._bench(texts, out)
        _compare(bench, self._arms)
        _show_counted(bench, {})
        return True

    def paper_model(self, texts: Path, out: Path) -> bool:
        """It takes the small model's rates. Tuning it would take days."""
        bench = self._bench(texts, out)
        for name, arm in self._arms.items():
            if arm.score == "personalized":
                _show_row(name, arm, bench.test({**bench.tune(name, arm), **_PAPER_MODEL, **self._large}, SEEDS[:1]))
        return True

    def _bench(self, texts: Path, out: Path) -> Bench:
        folder = out / "tasks"
        if not folder.exists():
            write_tasks(texts / f"{self._name}.jsonl.gz", folder, trained_words=self._words)
        paths = {"data.source": str(folder / "tasks.parquet")}
        if self._name == "shakespeare":
            paths["data.public"] = str(folder / "rest.parquet")
        return Bench(_HERE / f"{self._name}_tasks.toml", paths, out)


_PAPER_MODEL = {
    "data.vocabulary": 10_000,
    "model": {"embedding": 200, "hidden": 200, "layers": 2, "predicted_words": None},
    "evaluation.passes": 2,
    "evaluation.clients": 30,
}
SHAKESPEARE_TASKS = PaperTasks(
    "shakespeare",
    words=800,
    converged={"client.max_participations": 8},
    sampled={"client.batch_size": 16, "client.max_participations": 20, "server.cohort": 30, "server.rounds": 40},
    large={},
)
WIKIPEDIA_TASKS = PaperTasks(
    "wikipedia",
    words=1600,
    converged={"client.max_participations": 4},
    sampled={"client.batch_size": 32, "client.max_participations": 10, "server.cohort": 60, "server.rounds": 73},
    large={"client.batch_size": 16},
)


def _compare(bench: Bench, arms: Mapping[str, Arm]) -> dict[str, float]:
    if len({arm.trials for arm in arms.values()}) > 1:
        raise ValueError("the arms have different numbers of trials")
    means = {}
    for name, arm in arms.items():
        runs = bench.test(bench.tune(name, arm), SEEDS if arm.score == "personalized" else SEEDS[:1])
        means[name] = mean(run["accuracy"][arm.score] for run in runs)
        _show_row(name, arm, runs)
    return means


def _show_row(name: str, arm: Arm, runs: Sequence[Summary]) -> None:
    meta = _figure(runs, "meta") if arm.score == "personalized" else ""
    print(f"| {name} | {meta} | {_figure(runs, arm.score)} |", flush=True)


def _show_counted(bench: Bench, changes: Changes) -> None:
    (run,) = bench.test({**_COUNTED, **changes}, SEEDS[:1])
    baselines = ", ".join(f"{name} {run['accuracy'][name]:.2%}" for name in ("bigram", "alone", "unigram"))
    print(f"{baselines}. Clients: {run['groups']}. Scored words: {run['scored_words']:,}", flush=True)


def _figure(runs: Sequence[Summary], name: str) -> str:
    values = [100 * run["accuracy"][name] for run in runs]
    return f"{mean(values):.2f}" + (f" ± {stdev(values) / len(values) ** 0.5:.2f}" if len(values) > 1 else "")


def _meets(name: str, value: float, target: float) -> bool:
    print(f"{name}: {value:.3f}, {'at least' if value >= target else 'BELOW'} {target}", flush=True)
    return value >= target
