"""A sweep's page and its plots, from the contents of `sweep.json`."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fedmeta.privacy.guarantees import DataTotal, StudyCost
from fedmeta.report import wording
from fedmeta.report.charts import Chart, Point
from fedmeta.report.gains import CONFIDENCE
from fedmeta.report.parts import Bar
from fedmeta.report.rendering import render
from fedmeta.report.stored import Entry
from fedmeta.report.sweep_findings import SLOPE_HEADINGS, UNPROTECTED, Findings
from fedmeta.tasks.scoreboard import WORDS_AND_TOKENS, scores_whole_words


def render_sweep(sweep: Entry, scenario: str) -> str:
    cost, findings = StudyCost.model_validate(sweep["study"]), Findings(sweep)
    reasons = sweep["reasons"]
    if reasons is None:
        reasons = ["seeded" if sweep["seeded"] else "unknown_origin"]
    all_runs = DataTotal.model_validate(sweep["all_runs"]) if sweep["all_runs"] else None

    def bar(mean: Entry, *, is_muted: bool = False) -> Bar:
        return Bar(mean["contender"], mean["score"], findings.cells(mean), is_muted=is_muted)

    return render(
        "sweep.html",
        sweep=sweep,
        trials=cost.trials,
        findings=findings,
        qualifications=list(_qualifications(sweep, findings)),
        charts=sweep_charts(sweep),
        best=[bar(each, is_muted=bool(findings.winners) and each not in findings.winners) for each in sweep["best"]],
        means=[bar(each) for each in sweep["means"]],
        slope_headings=SLOPE_HEADINGS,
        unprotected=UNPROTECTED,
        cost=wording.describe_sweep_cost(cost, reasons, all_runs),
        guarantees=wording.guarantee_rows(cost, sweep["record"]) if sweep["clients"] == "private" else [],
        scenario=scenario,
    )


def sweep_charts(sweep: Entry) -> dict[str, Chart]:
    """Those that fit the grid, by the names of their files."""
    findings = Findings(sweep)
    is_loss = findings.is_loss
    factor, label = (100, f"{sweep['metric']} (%)") if findings.is_percentage else (1, sweep["metric"])
    rates_tried = Counter((each["contender"], each["epsilon"]) for each in sweep["means"])
    by_epsilon, by_rate, best_rates, by_setting = (defaultdict[str, list[Point]](list) for _ in range(4))

    def point(x: float, mean: Entry) -> Point:
        return Point(x, factor * mean["score"], mean["score_error"] and factor * mean["score_error"])

    for row, mean in enumerate(sweep["means"], start=1):
        name, epsilon = mean["contender"], mean["epsilon"]
        if mean["score"] is None:
            continue
        if mean["rate"] and rates_tried[name, epsilon] > 1:
            by_rate[f"{name}, epsilon {epsilon:g}" if epsilon else name].append(point(mean["rate"], mean))
        elif not epsilon:
            by_setting[name].append(point(row, mean))
    for best in sweep["best"]:
        name, epsilon = best["contender"], best["epsilon"]
        if epsilon and best["score"] is not None:
            by_epsilon[name].append(point(epsilon, best))
            if best["rate"] and sweep["protocol"] != "A" and rates_tried[name, epsilon] > 1:
                best_rates[name].append(Point(epsilon, best["rate"]))
    charts = {
        "score_by_epsilon": Chart("epsilon", label, by_epsilon, log_x=True, log_y=is_loss),
        "score_by_rate": Chart("learning rate", label, by_rate, log_x=True, log_y=is_loss),
        "best_rate": Chart("epsilon", "best learning rate", best_rates, log_x=True, log_y=True),
        "score_by_setting": Chart("row of means.csv", label, by_setting, log_y=is_loss),
    }
    return {name: chart for name, chart in charts.items() if chart.series}


def _qualifications(sweep: Entry, findings: Findings) -> Iterator[str]:
    yield (
        "A sweep picks settings on validation data and scores no baseline, so it cannot say whether private training "
        "is worth doing. For that, give the best settings to fedmeta run."
    )
    if findings.has_errors:
        yield (
            "± and the error bars are one standard error over a setting's trials. "
            f"A lead is beyond noise if its {CONFIDENCE:.0%} confidence interval leaves out zero."
        )
    else:
        yield "To measure the noise, list several sweep.seeds or set sweep.repeats."
    if scores_whole_words(sweep):
        yield WORDS_AND_TOKENS
    if sweep["generated"]:
        yield wording.GENERATED
