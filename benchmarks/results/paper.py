"""The tasks of *Differentially Private Meta-Learning*, under each privacy model at three budgets."""

from pathlib import Path

from benchmarks.results.arms import converged, protected, public_only, unprotected
from benchmarks.results.corpora import write_tasks
from benchmarks.results.tables import compare, show_arm, show_counted_baselines
from benchmarks.results.tuning import RATE_FACTOR, SEEDS, Bench, Changes
from fedmeta.report.charts import Chart, Point
from fedmeta.report.rendering import render

_EPSILONS = (9.2, 3.0, 1.0)
_PARTICIPATIONS = (4, 8, 16)


class PaperTasks:
    """The paper's tasks, with a small model over three seeds, or with the paper's for one."""

    def __init__(self, name: str, words: int, sampled: Changes) -> None:
        self._name, self._words = name, words
        self._arms = {"no privacy": unprotected({})}
        for epsilon in _EPSILONS:
            self._arms[f"task-global, {epsilon:g}"] = protected("task_global", epsilon, {})
            self._arms[f"global, {epsilon:g}"] = protected("global", epsilon, sampled)
            self._arms[f"local, {epsilon:g}"] = protected("local", epsilon, {})
        self._arms |= {"public_only": public_only(), "no privacy, converged": converged(*_PARTICIPATIONS)}

    def small_model(self, texts: Path, out: Path) -> bool:
        bench = self._bench(texts, out)
        found = compare(bench, self._arms)
        show_counted_baselines(bench, {})
        curves = {
            name: [Point(epsilon, *found[f"{name}, {epsilon:g}"]) for epsilon in sorted(_EPSILONS)]
            for name in ("task-global", "global", "local")
        }
        levels = {name: found[name].mean for name in ("no privacy", "public_only")}
        chart = Chart("epsilon", f"next-word accuracy on {self._name.title()} (%)", curves, levels, log_x=True)
        (out / "accuracy_by_epsilon.svg").write_text(render("chart.svg", chart=chart), encoding="utf-8")
        return True

    def paper_model(self, texts: Path, out: Path) -> bool:
        """No arm is tuned, since a trial takes minutes."""
        bench = self._bench(texts, out)
        for name, arm in self._arms.items():
            own = _LOCAL_PAPER_MODEL if name.startswith("local") else {}
            show_arm(name, arm, bench.test({**arm.changes, **_PAPER_MODEL, **own}, SEEDS[:1]))
        show_counted_baselines(bench, _PAPER_MODEL)
        return True

    def _bench(self, texts: Path, out: Path) -> Bench:
        folder = out / "tasks"
        if not folder.exists():
            write_tasks(texts / f"{self._name}.jsonl.gz", folder, trained_words=self._words)
        paths = {"data.source": str(folder / "tasks.parquet")}
        if self._name == "shakespeare":
            paths["data.public"] = str(folder / "rest.parquet")
        return Bench(Path(__file__).with_name(f"{self._name}_tasks.toml"), paths, out)


_PAPER_MODEL = {
    "data.vocabulary": 10_000,
    "model": {"embedding": 200, "hidden": 200, "layers": 2, "predicted_words": None},
    "evaluation.passes": 2,
    "evaluation.learning_rate": 1.0,
    "evaluation.clients": 30,
}
# The noise swamps an update of this size whatever its batch. So the meta-model is kept quiet, and personalizes longer.
_LOCAL_PAPER_MODEL = {RATE_FACTOR: 0.03, "client.batch_size": 16, "evaluation.passes": 12}
SHAKESPEARE_TASKS = PaperTasks(
    "shakespeare",
    words=800,
    sampled={"client.batch_size": 16, "client.max_participations": 20, "server.cohort": 30, "server.rounds": 40},
)
WIKIPEDIA_TASKS = PaperTasks(
    "wikipedia",
    words=1600,
    sampled={"client.batch_size": 32, "client.max_participations": 10, "server.cohort": 60, "server.rounds": 73},
)
