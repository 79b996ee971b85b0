"""What a sweep found, from the contents of `sweep.json`, for the terminal and the page alike."""

import math
from collections import defaultdict
from typing import NamedTuple

from fedmeta.report.gains import Gain, margin_of
from fedmeta.report.stored import Entry
from fedmeta.report.wording import format_epsilon

UNPROTECTED = "Outside every guarantee: the public clients, and the validation data behind these scores."
SLOPE_HEADINGS = ("setting", "loss", "best rate")


class _Contest(NamedTuple):
    """At one epsilon."""

    winner: Entry
    lead: Gain | None
    """Over the next contender or, with only one, over its next rate. None without a rival that has a score."""


def is_loss(sweep: Entry) -> bool:
    return bool(sweep["metric"].startswith("loss"))


def has_rates(sweep: Entry) -> bool:
    return any(each["rate"] for each in sweep["means"])


def has_errors(sweep: Entry) -> bool:
    return any(each["score_error"] is not None for each in sweep["means"])


def winners(sweep: Entry) -> list[Entry]:
    """The best contender at each epsilon. Empty if there is only one contender."""
    return [each.winner for each in _contests(sweep)] if _has_contenders(sweep) else []


def headline(sweep: Entry) -> tuple[str, str]:
    if not (contests := _contests(sweep)):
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


def headings(sweep: Entry) -> list[str]:
    return ["setting", "score", "epsilon", *(["rate"] if has_rates(sweep) else []), "trials"]


def cells(sweep: Entry, mean: Entry) -> list[str]:
    """A setting's row, after its name."""
    epsilon = "-" if mean["epsilon"] is None else format_epsilon(mean["epsilon"])
    rate = ("-" if mean["rate"] is None else f"{mean['rate']:.4g}") + (" (edge)" if mean.get("edge") else "")
    return [_format_score(sweep, mean), epsilon, *([rate] if has_rates(sweep) else []), f"{mean['trials']:,}"]


def slope_rows(sweep: Entry) -> list[tuple[str, ...]]:
    return [
        (name, _format_slope(each["loss"]), _format_slope(each["rate"]))
        for name, each in sweep["slopes"].items()
        if each["loss"] or each["rate"]
    ]


def crossings(sweep: Entry) -> list[str]:
    return [
        f"The winner changes near epsilon {each['epsilon']:.3g} (between {each['between'][0]:g} and "
        f"{each['between'][1]:g}): {each['below']} below, {each['above']} above."
        for each in sweep["crossings"]
    ]


def _has_contenders(sweep: Entry) -> bool:
    return len({each["contender"] for each in sweep["best"]}) > 1


def _contests(sweep: Entry) -> list[_Contest]:
    scored = [each for each in sweep["best" if _has_contenders(sweep) else "means"] if each["score"] is not None]
    by_epsilon = defaultdict(list)
    for mean in sorted(scored, key=lambda each: each["score"], reverse=not is_loss(sweep)):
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


def _setting(mean: Entry) -> str:
    choices = [mean["contender"]] if mean["contender"] != "scenario" else []
    choices += [f"rate {mean['rate']:.3g}"] if mean["rate"] else []
    parts = [f"at epsilon {mean['epsilon']:g}"] if mean["epsilon"] else []
    return " ".join(parts + ([f"with {', '.join(choices)}"] if choices else []))


def _format_score(sweep: Entry, mean: Entry) -> str:
    score, error = mean["score"], mean["score_error"]
    if score is None:
        return "diverged"
    if is_loss(sweep):
        return f"{score:.4g}" + ("" if error is None else f" ± {error:.2g}")
    return f"{score:.2%}" + ("" if error is None else f" ± {100 * error:.2f}")


def _format_slope(slope: Entry | None) -> str:
    if slope is None:
        return "-"
    return f"{slope['value']:z.2f}" + ("" if slope["error"] is None else f" ± {slope['error']:.2g}")
