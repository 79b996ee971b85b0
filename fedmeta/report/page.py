"""A run's `report.html`: one file that loads nothing else."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmeta.evaluation.settings import BASELINES
from fedmeta.privacy.guarantees import Guarantees
from fedmeta.privacy.ledger import ClientSpending
from fedmeta.report import wording
from fedmeta.report.plots import line_plot

Entry = Mapping[str, Any]


def render_run(
    summary: Entry,
    history: Sequence[Entry],
    guarantees: Guarantees,
    spending: Sequence[ClientSpending],
    scenario: str,
) -> str:
    templates = Environment(loader=PackageLoader("fedmeta.report", "."), autoescape=True, undefined=StrictUndefined)
    alike = Counter((each.participations, *map(wording.format_epsilon, each.spend)) for each in spending)
    return templates.get_template("run.html.jinja").render(
        summary=summary,
        progress=wording.describe_progress(summary),
        board=wording.scoreboard(summary),
        scores=wording.score_rows(summary),
        guarantees=wording.guarantee_rows(guarantees, summary["record"]),
        limits=wording.limits(guarantees),
        learning_plot=_learning_plot(summary, history),
        budget_plot=_budget_plot(guarantees, history),
        spending=[(f"{clients:,}", *figures) for figures, clients in alike.items()],
        unchosen=summary["groups"]["training"] - len(spending),
        scenario=scenario,
    )


def _learning_plot(summary: Entry, history: Sequence[Entry]) -> str | None:
    board = wording.scoreboard(summary)
    measure, factor = board.columns[0].measure, board.axis_factor
    curves: dict[str, list[tuple[float, float]]] = {}
    for entry in history:
        for name in ("personalized", "meta"):
            if (value := entry.get(measure, {}).get(name)) is not None:
                curves.setdefault(name, []).append((entry["round"], factor * value))
    levels: dict[str, float] = {
        name: factor * summary[measure][name] for name in BASELINES if summary[measure][name] is not None
    }
    return line_plot(curves, "round", board.axis, levels) if curves else None


def _budget_plot(guarantees: Guarantees, history: Sequence[Entry]) -> str | None:
    curves = tuple(
        (wording.TITLES[name], ((0, 0), *((entry["round"], entry["epsilon"][name]) for entry in history)))
        for name, guarantee in guarantees.items()
        if guarantee.epsilon is not None
    )
    return _plot_spending(curves) if curves else None


@lru_cache(maxsize=8)
def _plot_spending(curves: tuple[tuple[str, tuple[tuple[float, float], ...]], ...]) -> str:
    """A sweep's trials mostly spend alike, and a plot takes longer than a small trial."""
    return line_plot(dict(curves), "round", "most epsilon spent by a client")
