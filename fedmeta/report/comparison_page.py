"""A comparison's page."""

from collections.abc import Mapping

from fedmeta.evaluation.settings import BASELINES
from fedmeta.report import parts, verdict, wording
from fedmeta.report.charts import Chart, Point
from fedmeta.report.gains import client_gains
from fedmeta.report.parts import Bar
from fedmeta.report.rendering import render
from fedmeta.report.scoreboard import scoreboard
from fedmeta.report.stored import Entry, StoredRun
from fedmeta.scenario.schema import Arm


def render_comparison(comparison: Entry, arms: Mapping[Arm, StoredRun]) -> str:
    arms = _against_the_best_baselines(comparison, arms)
    runs = {wording.TITLES[arm]: run for arm, run in arms.items()}
    last = list(runs.values())[-1]  # A private one, if any is.
    summary, board = last.summary, scoreboard(last.summary)
    rival, verdicts = verdict.yardstick(summary), _verdicts(arms)
    baselines = [parts.score_bar(summary, name, "", "") for name in board.scored(summary) if name in BASELINES]
    # With no privacy last, an arm has one colour in both charts.
    curves = {
        wording.TITLES[arm]: parts.scored_rounds(arms[arm], "personalized")
        for arm in sorted(arms, key=lambda arm: arm == "none")
    }
    return render(
        "comparison.html",
        runs=runs,
        summary=summary,
        board=board,
        rival=rival,
        verdict=verdicts[0],
        qualifications=[*map(str, verdicts[1:]), *verdict.qualifications(summary)],
        warnings=[f"{title}: {warning}" for title, run in runs.items() for warning in run.summary["warnings"]],
        scores=[_arm_bar(arm, run, rival) for arm, run in arms.items()] + baselines,
        by_epsilon=_score_by_epsilon(arms, summary),
        learning=parts.learning_chart(summary, curves),
        rankings=parts.rankings(summary, {title: client_gains(run.summary, "meta") for title, run in runs.items()}),
        guarantees=[
            row
            for arm, run in arms.items()
            for row in wording.guarantee_rows(run.guarantees, summary["record"])
            if row.name == wording.TITLES[arm]
        ],
        limits=wording.limits(last.guarantees),
        budgets={title: chart for title, run in runs.items() if (chart := parts.budget_charts(run).get(title))},
        spending={wording.TITLES[arm]: parts.spending_table(run) for arm, run in arms.items() if arm != "none"},
    )


def _verdicts(arms: Mapping[Arm, StoredRun]) -> list[verdict.Verdict]:
    """Those of the private arms, the best first."""
    runs = [run for arm, run in arms.items() if arm != "none"] or list(arms.values())
    board = scoreboard(runs[0].summary)
    runs.sort(key=lambda run: -board.merit(run.summary, "personalized"))
    verdicts = dict.fromkeys(verdict.judge(run.summary, run.guarantees) for run in runs)
    return sorted(verdicts, key=lambda each: list(verdict.OPENINGS).index(each.outcome))


def _against_the_best_baselines(comparison: Entry, arms: Mapping[Arm, StoredRun]) -> dict[Arm, StoredRun]:
    """An arm may personalise in its own way, and its baselines with it. No arm gets a weaker rival for that."""
    common = {**comparison["baselines"], "scored_clients": comparison["scored_clients"]}
    sources = [common, *(run.summary for run in arms.values())]
    board = scoreboard(sources[-1])
    best: dict[str, Entry] = {name: max(sources, key=lambda source: board.merit(source, name)) for name in BASELINES}
    clients = {name: {each["id"]: each for each in source["scored_clients"]} for name, source in best.items()}

    def merged(own: Entry, rivals: Mapping[str, Entry], measures: list[str]) -> Entry:
        figures = {
            measure: own[measure] | {name: rival.get(measure, {}).get(name) for name, rival in rivals.items()}
            for measure in measures
        }
        return {**own, **figures}

    def restated(summary: Entry) -> Entry:
        entries = [
            merged(each, {name: clients[name].get(each["id"], {}) for name in best}, [board.measure])
            for each in summary["scored_clients"]
        ]
        return {**merged(summary, best, [column.measure for column in board.columns]), "scored_clients": entries}

    return {arm: run._replace(summary=restated(run.summary)) for arm, run in arms.items()}


def _arm_bar(arm: Arm, run: StoredRun, rival: str) -> Bar:
    summary, board = run.summary, scoreboard(run.summary)
    more = board.columns[0].cell(summary, "meta"), parts.gain_cell(summary, rival)
    note = "for reference" if arm == "none" else f"epsilon {wording.format_epsilon(run.guarantees[arm].epsilon)}"
    return parts.score_bar(summary, "personalized", *more)._replace(name=wording.TITLES[arm], note=note)


def _score_by_epsilon(arms: Mapping[Arm, StoredRun], summary: Entry) -> Chart | None:
    board, series, levels = scoreboard(summary), {}, parts.baseline_levels(summary)
    for arm, run in arms.items():
        if (score := run.summary[board.measure]["personalized"]) is None:
            continue
        if arm == "none":
            levels[wording.TITLES[arm]] = board.axis_factor * score
        elif epsilon := run.guarantees[arm].epsilon:
            # Calibration leaves equal budgets a hair apart, which the axis would stretch to its whole width.
            series[wording.TITLES[arm]] = [Point(run.guarantees[arm].budget or epsilon, board.axis_factor * score)]
    return Chart("epsilon", board.axis, series, levels, log_x=True, log_y=board.measure == "loss") if series else None
