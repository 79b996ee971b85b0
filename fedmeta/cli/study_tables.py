"""What `plan`, `compare` and `audit` print."""

import json
from typing import TYPE_CHECKING

from fedmeta.cli.console import console, show_table, show_verdict, warn
from fedmeta.cli.tables import advice_on, show_guarantees
from fedmeta.evaluation.settings import BASELINES
from fedmeta.report import comparison_findings as findings
from fedmeta.report import wording
from fedmeta.report.scoreboard import SCORE_TITLES, scoreboard
from fedmeta.report.wording import TITLES, format_epsilon, format_percent
from fedmeta.runs.folder import COMPARISON_RESULTS

if TYPE_CHECKING:
    from fedmeta.studies.auditing.audit import Audit
    from fedmeta.studies.comparison import Comparison
    from fedmeta.studies.planning import Forecast


def show_forecast(forecast: "Forecast") -> None:
    console.print(
        f"Plan for {forecast.data}: {forecast.training_clients:,} training clients, {forecast.parameters:,} parameters."
    )
    rows = [
        ("participations a client", f"{forecast.participations:,}"),
        ("rounds that the clients' budgets can fill", f"{forecast.affordable_rounds:,}"),
        ("rounds that will run", f"{forecast.rounds:,}"),
        ("client updates", f"{forecast.client_updates:,.0f}"),
    ]
    show_table("Participation", ("", "planned"), rows)
    if forecast.noise:
        _show_noise(forecast)
    detection = [(TITLES[name], format_percent(rate)) for name, rate in forecast.detection.items()]
    show_table(
        "The best possible attacker, at 1% false alarms (guessing finds 1%)", ("guarantee", "detects"), detection
    )
    show_guarantees(forecast.guarantees, forecast.record)
    for warning in forecast.warnings:
        warn(warning)


def _show_noise(forecast: "Forecast") -> None:
    columns = [
        (
            f"{each.event.noise_multiplier:.4g}",
            f"{each.event.sample_rate:.4g}",
            f"{each.event.compositions:,}",
            f"{each.deviation:.3g}",
            f"{each.noise_norm:.3g}",
            f"{each.largest_signal:.3g}",
            f"{each.noise_over_signal:.3g}",
        )
        for each in forecast.noise
    ]
    labels = (
        "noise multiplier",
        "sampling rate",
        "compositions",
        "deviation on each parameter",
        "noise norm, one release",
        "largest signal, one release",
        "noise over signal, whole run",
    )
    show_table("Noise", ("", *(TITLES[each.mechanism] for each in forecast.noise)), zip(labels, *columns, strict=True))


def show_comparison(comparison: "Comparison") -> None:
    arms, stored = comparison.arms, json.loads((comparison.folder / COMPARISON_RESULTS).read_bytes())
    summaries = findings.against_the_best_baselines(stored, {arm: each.metrics for arm, each in arms.items()})
    last = list(arms)[-1]  # A private one, if any is.
    board, rows = scoreboard(summaries[last]), []
    for arm, summary in summaries.items():
        epsilon = None if arm == "none" else arms[arm].guarantees[arm].epsilon
        before = board.columns[0].cell(summary, "meta")
        rows.append((TITLES[arm], format_epsilon(epsilon), before, *board.cells(summary, "personalized")))
    rows += [
        (SCORE_TITLES[name], "", "", *board.cells(summary, name)) for name in board.scored(summary) if name in BASELINES
    ]
    title = f"{board.title} on {summary['data']} ({summary['scored']})"
    show_table(title, ("", "epsilon", "meta", "personalised", *board.headings[1:]), rows)
    best, *others = findings.verdicts(summaries, {arm: each.guarantees for arm, each in arms.items()})
    show_verdict(str(best), [*map(str, others), *advice_on(best, arms[last])])
    console.print("", *wording.limits(arms[last].guarantees), sep="\n")
    console.print(f"\nThe report, and each arm's model and guarantees, are in {comparison.folder}", soft_wrap=True)


def show_audit(audit: "Audit") -> None:
    rows = [
        (
            TITLES[name],
            format_epsilon(each.claimed_epsilon),
            f"{each.lower_bound:.3f}",
            f"{each.assumption_free_lower_bound:.3f}",
            f"2 x {each.trials:,}",
            "passed" if each.passed else "FAILED",
        )
        for name, each in audit.mechanisms.items()
    ]
    headings = ("mechanism", "claimed", "lower bound", "assuming nothing", "trials", "verdict")
    show_table(f"Epsilon, with {audit.confidence:.0%} confidence", headings, rows)
    console.print(f"\n{audit.method}")
    for name, each in audit.mechanisms.items():
        console.print(f"\nThe {TITLES[name]} lower bound assumes:", *each.assumptions, sep="\n- ")
    if not audit.passed:
        console.print("\nA mechanism leaks more than it claims. Do not rely on its epsilon.", style="bold red")
