"""What `plan`, `compare` and `audit` print."""

from typing import TYPE_CHECKING

from fedmeta.cli.console import console, warn
from fedmeta.cli.tables import show_guarantees, show_table
from fedmeta.report import wording
from fedmeta.report.scoreboard import scoreboard
from fedmeta.report.wording import TITLES, format_epsilon, format_percent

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
    board = scoreboard(next(iter(comparison.arms.values())).metrics)
    rows = []
    for arm, result in comparison.arms.items():
        epsilon = None if arm == "none" else result.guarantees[arm].epsilon
        before = board.columns[0].cell(result.metrics, "meta")
        rows.append((TITLES[arm], format_epsilon(epsilon), before, *board.cells(result.metrics, "personalized")))
    rows += [
        (f"baseline: {name}", "", "", *board.cells(comparison.baselines, name))
        for name in board.scored(comparison.baselines)
    ]
    title = f"{board.title} on {result.metrics['data']} ({result.metrics['scored']})"
    show_table(title, ("", "epsilon", "meta", "personalised", *board.headings[1:]), rows)
    console.print("", *wording.limits(result.guarantees), sep="\n")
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
