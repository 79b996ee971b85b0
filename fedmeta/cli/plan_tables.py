"""What `plan` prints."""

from fedmeta.cli.console import console, show_table, warn
from fedmeta.cli.run_tables import show_guarantees
from fedmeta.report.training import describe_parameters
from fedmeta.report.wording import IF_HONEST, TITLES, format_percent
from fedmeta.studies.noise_choice import Kind, NoiseChoice
from fedmeta.studies.planning import Forecast

_KINDS: dict[Kind, str] = {
    "correlated": "correlated noise",
    "independent_in_turns": "independent noise in turns",
    "independent_sampled": "independent noise on a Poisson sample",
}


def show_forecast(forecast: Forecast) -> None:
    at_most = "at most " if any(each.vocabulary for _, each in forecast.guarantees.items()) else ""
    console.print(
        f"Plan for {forecast.data}: {forecast.training_clients:,} training clients, "
        f"{at_most}{describe_parameters(forecast.parameters, forecast.base_parameters)}."
    )
    rows = [
        ("participations a client", f"{forecast.participations:,}"),
        ("clients a round", f"{forecast.cohort:,}"),
        ("rounds that the clients' budgets can fill", f"{forecast.affordable_rounds:,}"),
        ("rounds that will run", f"{forecast.rounds:,}"),
        ("client updates", f"{forecast.client_updates:,.0f}"),
    ]
    show_table("Participation", ("", "planned"), rows)
    if forecast.noise:
        _show_noise(forecast)
    if forecast.noise_choices:
        _show_choices(forecast.noise_choices)
    detection = [
        (TITLES[name], format_percent(rate) + (f", {IF_HONEST}" if forecast.guarantees[name].assumes else ""))
        for name, rate in forecast.detection.items()
    ]
    show_table(
        "The best possible attacker, at 1% false alarms (guessing finds 1%)", ("guarantee", "detects"), detection
    )
    show_guarantees(forecast.guarantees, forecast.record)
    for warning in forecast.warnings:
        warn(warning)


def _show_choices(choices: tuple[NoiseChoice, ...]) -> None:
    rows = [
        (_KINDS[each.kind] + (" (planned)" if each.is_planned else ""), each.setting, f"{each.noise_over_signal:.3g}")
        for each in choices
    ]
    show_table(
        "Global noise at this budget and these participations", ("kind", "privacy.global", "noise over signal"), rows
    )
    best, *others = choices
    advice = f"This scenario suits {_KINDS[best.kind]}, which leaves the least noise in the model."
    if best.needs_secret_cohorts and others:
        advice += f" That needs secret cohorts. A deployment has none, and suits {_KINDS[others[0].kind]}."
    console.print(advice)


def _show_noise(forecast: Forecast) -> None:
    columns = [
        {
            "noise multiplier": f"{each.event.noise_multiplier:.4g}",
            "sampling rate": f"{each.event.sample_rate:.4g}",
            "compositions": f"{each.event.compositions:,}",
            "deviation on each parameter": f"{each.deviation:.3g}",
            "noise norm, one release": f"{each.noise_norm:.3g}",
            "largest signal, one release": f"{each.largest_signal:.3g}",
            "noise over signal, whole run": f"{each.noise_over_signal:.3g}",
        }
        for each in forecast.noise
    ]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    show_table("Noise", ("", *(TITLES[each.mechanism] for each in forecast.noise)), rows)
