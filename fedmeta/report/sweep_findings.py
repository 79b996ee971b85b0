"""What a sweep found, from the contents of `sweep.json`, for the terminal and the page alike."""

import math
from collections import defaultdict
from typing import NamedTuple

from fedmeta.privacy.guarantees import PretrainedModel
from fedmeta.report.gains import Gain, margin_of
from fedmeta.report.stored import Entry
from fedmeta.report.wording import describe_pretrained, format_epsilon

UNPROTECTED = "Outside every guarantee: the public clients, and the validation data behind these scores."
SLOPE_HEADINGS = ("setting", "loss", "best rate")


class _Contest(NamedTuple):
    """At one epsilon."""

    winner: Entry
    lead: Gain | None
    """Over the next contender or, with only one, over its next rate. None without a rival that has a score."""


class Findings:
    def __init__(self, sweep: Entry) -> None:
        self._sweep = sweep
        self.is_loss: bool = sweep["metric"].startswith("loss")
        self.is_percentage: bool = "accuracy" in sweep["metric"]
        self.has_rates = any(each["rate"] for each in sweep["means"])
        self.has_errors = any(each["score_error"] is not None for each in sweep["means"])
        self.headings = ["setting", "score", "epsilon", *(["rate"] if self.has_rates else []), "trials"]
        has_contenders = len({each["contender"] for each in sweep["best"]}) > 1
        self._contests = _contests(sweep["best" if has_contenders else "means"], is_loss=self.is_loss)
        self.winners = [each.winner for each in self._contests] if has_contenders else []
        """The best contender at each epsilon. Empty if there is only one contender."""

    def headline(self) -> tuple[str, str]:
        if not (contests := self._contests):
            return "No result", "every trial diverged or had nothing to score."
        leads = [each.lead for each in contests if each.lead]
        clear = sum(each.is_clear for each in leads)
        ends = [contests[0].winner, contests[-1].winner][: len(contests)]
        scores = "; ".join(f"{self._format_score(each)} {_setting(each)}".strip() for each in ends)
        if not leads:
            doubt = ""
        elif all(each.margin is None for each in leads):
            doubt = " With one trial a setting, the lead over the next could be chance."
        elif clear in (0, len(leads)):
            where = " at every epsilon" if len(leads) > 1 else ""
            doubt = f" The lead over the next setting is {'beyond' if clear else 'within'} noise{where}."
        else:
            doubt = f" The lead over the next setting is beyond noise at {clear} of the {len(leads)} epsilons."
        return f"Best {self._sweep['metric']}", f"{scores}.{doubt}"

    def cells(self, mean: Entry) -> list[str]:
        """A setting's row, after its name."""
        epsilon = "-" if mean["epsilon"] is None else format_epsilon(mean["epsilon"])
        rate = ("-" if mean["rate"] is None else f"{mean['rate']:.4g}") + (" (edge)" if mean.get("edge") else "")
        return [self._format_score(mean), epsilon, *([rate] if self.has_rates else []), f"{mean['trials']:,}"]

    def slope_rows(self) -> list[tuple[str, ...]]:
        return [
            (name, _format_slope(each["loss"]), _format_slope(each["rate"]))
            for name, each in self._sweep["slopes"].items()
            if each["loss"] or each["rate"]
        ]

    def crossings(self) -> list[str]:
        return [
            f"The winner changes near epsilon {each['epsilon']:.3g} (between {each['between'][0]:g} and "
            f"{each['between'][1]:g}): {each['below']} below, {each['above']} above."
            for each in self._sweep["crossings"]
        ]

    def pretrained_models(self) -> list[str]:
        return [describe_pretrained(PretrainedModel(**each)) for each in self._sweep["pretrained"]]

    def _format_score(self, mean: Entry) -> str:
        score, error = mean["score"], mean["score_error"]
        if score is None:
            return "diverged"
        if not self.is_percentage:
            return f"{score:.4g}" + ("" if error is None else f" ± {error:.2g}")
        return f"{score:.2%}" + ("" if error is None else f" ± {100 * error:.2f}")


def _contests(means: list[Entry], *, is_loss: bool) -> list[_Contest]:
    scored = [each for each in means if each["score"] is not None]
    by_epsilon = defaultdict(list)
    for mean in sorted(scored, key=lambda each: each["score"], reverse=not is_loss):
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


def _format_slope(slope: Entry | None) -> str:
    if slope is None:
        return "-"
    return f"{slope['value']:z.2f}" + ("" if slope["error"] is None else f" ± {slope['error']:.2g}")
