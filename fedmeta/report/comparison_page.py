"""A comparison's page."""

from collections.abc import Mapping

from fedmeta.report import comparison_findings as findings
from fedmeta.report import parts, training, verdict, wording
from fedmeta.report.charts import Chart, Point
from fedmeta.report.gains import client_gains
from fedmeta.report.parts import Bar
from fedmeta.report.rendering import render
from fedmeta.report.stored import Entry, StoredRun
from fedmeta.scenario.schema import Arm
from fedmeta.tasks.scoreboard import scoreboard


def render_comparison(comparison: Entry, arms: Mapping[Arm, StoredRun]) -> str:
    summaries = findings.against_the_best_baselines(comparison, {arm: run.summary for arm, run in arms.items()})
    arms = {arm: run._replace(summary=summaries[arm]) for arm, run in arms.items()}
    runs = {wording.TITLES[arm]: run for arm, run in arms.items()}
    last = list(runs.values())[-1]  # A private one, if any is.
    summary, board = last.summary, scoreboard(last.summary)
    rival = board.rival
    about = {
        arm: wording.TITLES[findings.guarantee_of(arm, run.guarantees)] for arm, run in arms.items() if arm != "none"
    }
    best, *others = findings.verdicts(summaries, {arm: run.guarantees for arm, run in arms.items()})
    baselines = [parts.score_bar(summary, name, "", "") for name in board.baselines(summary)]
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
        size=training.describe_size(summary),
        verdict=best,
        qualifications=[
            *map(str, others),
            *verdict.advice(best, summary, last.scenario),
            *verdict.qualifications(summary),
        ],
        warnings=findings.warnings(summaries),
        scores=[_arm_bar(arm, run, rival) for arm, run in arms.items()] + baselines,
        by_epsilon=_score_by_epsilon(arms, summary),
        learning=parts.learning_chart(summary, curves),
        rankings=parts.rankings(summary, {title: client_gains(run.summary, "meta") for title, run in runs.items()}),
        guarantees=[
            row._replace(name=wording.TITLES[arm])
            for arm, title in about.items()
            for row in wording.guarantee_rows(arms[arm].guarantees, summary["record"])
            if row.name == title
        ],
        limits=wording.comparison_limits({arm: run.guarantees for arm, run in arms.items()}),
        budgets={
            wording.TITLES[arm]: chart
            for arm, title in about.items()
            if (chart := parts.budget_charts(arms[arm])[title])
        },
        spending={wording.TITLES[arm]: parts.spending_table(run) for arm, run in arms.items() if arm != "none"},
    )


def _arm_bar(arm: Arm, run: StoredRun, rival: str) -> Bar:
    summary, board = run.summary, scoreboard(run.summary)
    more = board.columns[0].cell(summary, "meta"), parts.gain_cell(summary, rival)
    epsilon = run.guarantees[findings.guarantee_of(arm, run.guarantees)].epsilon
    note = "for reference" if arm == "none" else f"epsilon {wording.format_epsilon(epsilon)}"
    return parts.score_bar(summary, "personalized", *more)._replace(name=wording.TITLES[arm], note=note)


def _score_by_epsilon(arms: Mapping[Arm, StoredRun], summary: Entry) -> Chart | None:
    board, series, levels = scoreboard(summary), {}, parts.baseline_levels(summary)
    for arm, run in arms.items():
        if (score := run.summary[board.measure]["personalized"]) is None:
            continue
        guarantee = run.guarantees[findings.guarantee_of(arm, run.guarantees)]
        if arm == "none":
            levels[wording.TITLES[arm]] = board.axis_factor * score
        elif epsilon := guarantee.epsilon:
            # Calibration leaves equal budgets a hair apart, which the axis would stretch to its whole width.
            budget = None if run.guarantees.ancestors else guarantee.budget
            series[wording.TITLES[arm]] = [Point(budget or epsilon, board.axis_factor * score)]
    return Chart("epsilon", board.axis, series, levels, log_x=True, log_y=board.is_logarithmic) if series else None
