"""A sweep's page and its plots, from the contents of `sweep.json`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedmeta.privacy.guarantees import StudyCost
from fedmeta.report import wording
from fedmeta.report.charts import Chart, Point
from fedmeta.report.gains import CONFIDENCE, Gain, margin_of
from fedmeta.report.parts import Bar
from fedmeta.report.rendering import render
from fedmeta.report.stored import Entry


class _Contest(NamedTuple):
    """At one epsilon."""

    winner: Entry
    lead: Gain | None
    """Over the next contender or, with only one, over its next rate. None without a rival that has a score."""


def render_sweep(sweep: Entry, scenario: str) -> str:
    contests, cost = _contests(sweep), StudyCost.model_validate(sweep["study"])
    winners = [each.winner for each in contests] if len({each["contender"] for each in sweep["best"]}) > 1 else []
    return render(
        "sweep.html",
        sweep=sweep,
        trials=cost.trials,
        verdict=_headline(sweep, contests),
        qualifications=list(_qualifications(sweep)),
        charts=sweep_charts(sweep),
        best=[_bar(sweep, each)._replace(is_muted=bool(winners) and each not in winners) for each in sweep["best"]],
        means=[_bar(sweep, each) for each in sweep["means"]],
        slopes=wording.slope_rows(sweep["slopes"]),
        crossings=[wording.describe_crossing(each) for each in sweep["crossings"]],
        cost=wording.describe_sweep_cost(cost, seeded=sweep["seeded"]),
        guarantees=wording.total_rows(cost, sweep["record"]) if sweep["clients"] == "private" else [],
        scenario=scenario,
    )


def sweep_charts(sweep: Entry) -> dict[str, Chart]:
    """Those that fit the grid, by the names of their files."""
    is_loss = _is_loss(sweep)
    factor, label = (1, sweep["metric"]) if is_loss else (100, f"{sweep['metric']} (%)")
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


def _is_loss(sweep: Entry) -> bool:
    return bool(sweep["metric"].startswith("loss"))


def _contests(sweep: Entry) -> list[_Contest]:
    has_contenders = len({each["contender"] for each in sweep["best"]}) > 1
    scored = [each for each in sweep["best" if has_contenders else "means"] if each["score"] is not None]
    by_epsilon = defaultdict(list)
    for mean in sorted(scored, key=lambda each: each["score"], reverse=not _is_loss(sweep)):
        by_epsilon[mean["epsilon"] or 0].append(mean)
    return [_Contest(ranked[0], _lead(*ranked[:2]) if ranked[1:] else None) for _, ranked in sorted(by_epsilon.items())]


def _lead(first: Entry, second: Entry) -> Gain:
    value = abs(first["score"] - second["score"])
    if first["score_error"] is None or second["score_error"] is None:
        return Gain(value, None)
    if not (error := math.hypot(first["score_error"], second["score_error"])):
        return Gain(value, 0)
    welch = 1 / sum((each["score_error"] / error) ** 4 / (each["trials"] - 1) for each in (first, second))
    return Gain(value, margin_of(error, welch))


def _headline(sweep: Entry, contests: Sequence[_Contest]) -> tuple[str, str]:
    if not contests:
        return "No result", "every trial diverged or had nothing to score."
    leads = [each.lead for each in contests if each.lead]
    clear = sum(each.is_clear for each in leads)
    ends = [contests[0].winner, contests[-1].winner][: len(contests)]
    scores = "; ".join(f"{_format_score(sweep, each)} {_setting(each)}".strip() for each in ends)
    if not leads:
        doubt = ""
    elif all(each.margin is None for each in leads):
        doubt = " With one trial a setting, the lead over the next could be chance."
    elif clear in (0, len(leads)):
        where = " at every epsilon" if len(leads) > 1 else ""
        doubt = f" The lead over the next setting is {'beyond' if clear else 'within'} noise{where}."
    else:
        doubt = f" The lead over the next setting is beyond noise at {clear} of the {len(leads)} epsilons."
    return f"Best {sweep['metric']}", f"{scores}.{doubt}"


def _qualifications(sweep: Entry) -> Iterator[str]:
    yield (
        "A sweep picks settings on validation data and scores no baseline, so it cannot say whether private training "
        "is worth doing. For that, give the best settings to fedmeta run."
    )
    if any(each["score_error"] is not None for each in sweep["means"]):
        yield (
            "± and the error bars are one standard error over a setting's trials. "
            f"A lead is beyond noise if its {CONFIDENCE:.0%} confidence interval leaves out zero."
        )
    else:
        yield "To measure the noise, list several sweep.seeds or set sweep.repeats."
    if sweep["generated"]:
        yield wording.GENERATED


def _setting(mean: Entry) -> str:
    choices = [mean["contender"]] if mean["contender"] != "scenario" else []
    choices += [f"rate {mean['rate']:.3g}"] if mean["rate"] else []
    parts = [f"at epsilon {mean['epsilon']:g}"] if mean["epsilon"] else []
    return " ".join(parts + ([f"with {', '.join(choices)}"] if choices else []))


def _format_score(sweep: Entry, mean: Entry) -> str:
    score, error = mean["score"], mean["score_error"]
    if score is None:
        return "diverged"
    if _is_loss(sweep):
        return f"{score:.4g}" + ("" if error is None else f" ± {error:.2g}")
    return f"{score:.2%}" + ("" if error is None else f" ± {100 * error:.2f}")


def _bar(sweep: Entry, mean: Entry) -> Bar:
    rate = wording.format_number(mean["rate"]) + (" (edge)" if mean.get("edge") else "")
    epsilon = "-" if mean["epsilon"] is None else wording.format_epsilon(mean["epsilon"])
    cells = [_format_score(sweep, mean), epsilon, rate, f"{mean['trials']:,}"]
    return Bar(mean["contender"], mean["score"], cells)
