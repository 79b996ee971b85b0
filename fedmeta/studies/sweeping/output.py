"""Writes a sweep's tables, plots and `sweep.json`."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from fedmeta.files import write_atomically
from fedmeta.report.plots import Point, error_plot
from fedmeta.studies.sweeping.analysis import Mean
from fedmeta.studies.sweeping.design import Setting, name_of
from fedmeta.studies.sweeping.result import Sweep
from fedmeta.studies.sweeping.trials import Outcome

FORMAT_VERSION = 1
_MEASURES = ("loss", "accuracy", "top3_accuracy", "perplexity")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")

Row = dict[str, Any]


def write_results(sweep: Sweep) -> None:
    analysis = sweep.analysis
    trials, means = [_trial_row(sweep, each) for each in sweep.trials], [_mean_row(sweep, m) for m in analysis.means]
    content = {
        "version": FORMAT_VERSION,
        "protocol": sweep.design.settings.protocol,
        "reference_epsilon": sweep.design.reference,
        "clients": sweep.design.settings.clients,
        "metric": sweep.metric,
        "study": sweep.cost.model_dump(),
        "winners": [_mean_row(sweep, each) for each in analysis.winners],
        "best": [_mean_row(sweep, each) | {"edge": analysis.edge_of(each)} for each in analysis.best],
        "slopes": {contender: asdict(slopes) for contender, slopes in analysis.slopes.items()},
        "crossings": [asdict(each) for each in analysis.crossings],
        "warnings": sweep.warnings,
        "means": means,
        "trials": trials,
    }
    files = {"trials.csv": _to_csv(trials), "means.csv": _to_csv(means), **_plots(sweep)}
    for name, text in (files | {"sweep.json": json.dumps(content, indent=2) + "\n"}).items():
        write_atomically(sweep.folder / name, text)


def _setting_cells(sweep: Sweep, setting: Setting) -> Row:
    values = sweep.design.values_of(setting)
    return {key: value if isinstance(value, int | float) else name_of(value) for key, value in values.items()}


def _trial_row(sweep: Sweep, outcome: Outcome) -> Row:
    summary = outcome.summary
    figures = {
        f"{measure}.{model}": summary.get(measure, {}).get(model)
        for measure in _MEASURES
        for model in ("meta", "personalized")
    }
    return {
        "trial": outcome.trial.number,
        **_setting_cells(sweep, outcome.trial.setting),
        "seed": outcome.trial.seed,
        "score": outcome.score,
        "diverged": outcome.score is None,
        **figures,
        "rounds": summary["rounds"],
        "folder": f"trials/{outcome.folder.name}",
    }


def _mean_row(sweep: Sweep, mean: Mean) -> Row:
    row = {"contender": mean.setting.contender, **_setting_cells(sweep, mean.setting)}
    row |= {"trials": mean.trials, "diverged": mean.diverged}
    for name, estimate in (("score", mean.score), ("loss", mean.loss)):
        row |= {name: estimate and estimate.value, f"{name}_error": estimate and estimate.error}
    return row


def _to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, cells) for cells in (rows[0], *(row.values() for row in rows)))
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, and an apostrophe stops that."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{cell}" if is_formula else cell


def _plots(sweep: Sweep) -> dict[str, str]:
    analysis, is_loss = sweep.analysis, sweep.metric.startswith("loss")
    by_epsilon: dict[str, list[Point]] = {}
    best_rates: dict[str, list[Point]] = {}
    by_rate: dict[str, list[Point]] = {}
    by_contender: dict[str, list[Point]] = {}
    for position, mean in enumerate(analysis.means, start=1):
        name, epsilon, rate = mean.setting.contender, mean.setting.epsilon, mean.setting.rate
        if mean.score is None:
            continue
        score = (mean.score.value, mean.score.error)
        if rate and analysis.was_tuned(mean):
            by_rate.setdefault(f"{name}, epsilon {epsilon:g}" if epsilon else name, []).append(Point(rate, *score))
        if epsilon and mean in analysis.best:
            by_epsilon.setdefault(name, []).append(Point(epsilon, *score))
            if rate and sweep.design.settings.protocol != "A" and analysis.was_tuned(mean):
                best_rates.setdefault(name, []).append(Point(epsilon, rate, None))
        if not epsilon and not analysis.was_tuned(mean):
            by_contender[name] = [Point(position, *score)]
    plots: Mapping[str, tuple[dict[str, list[Point]], str, str, bool, bool]] = {
        "score_by_epsilon.svg": (by_epsilon, "epsilon", sweep.metric, True, is_loss),
        "score_by_rate.svg": (by_rate, "learning rate", sweep.metric, True, is_loss),
        "best_rate.svg": (best_rates, "epsilon", "best learning rate", True, True),
        "score_by_setting.svg": (by_contender, "row of means.csv", sweep.metric, False, is_loss),
    }
    return {
        name: error_plot(series, x_label, y_label, log_x=log_x, log_y=log_y)
        for name, (series, x_label, y_label, log_x, log_y) in plots.items()
        if series
    }
