"""Guarantees and figures in plain words, for the terminal and the report alike."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any, NamedTuple

from fedmeta.privacy.guarantees import Guarantee, Guarantees, StudyCost
from fedmeta.privacy.settings import GuaranteeName

TITLES = {"none": "no privacy", "task_global": "task-global", "local": "local", "global": "global"}
GENERATED = "The data is generated, so these scores say little about real clients."

_UNPROTECTED = {
    "task_global": "Nothing hides a single record from the server.",
    "local": "Nothing hides a client's data as a whole from the server.",
    "global": "Nothing hides a client's data as a whole from whoever sees the models.",
}
_NEIGHBOURS = {
    "record_added_or_removed": "whether any one record ({record}) is there",
    "record_replaced_by_blank": "what any one record ({record}) says, though not how many a client has",
    "client_data_replaced": "all that any one client holds",
    "client_contributes_nothing": "all that any one client contributes",
}


class GuaranteeRow(NamedTuple):
    name: str
    epsilon: str
    delta: str
    meaning: str


def format_epsilon(epsilon: float | None) -> str:
    """Rounded up, so that no printed epsilon is below the true one."""
    if epsilon is None:
        return "none"
    return f"{Context(prec=4, rounding=ROUND_CEILING).plus(Decimal(repr(epsilon))).normalize():f}"


def format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def guarantee_rows(guarantees: Guarantees, record: str) -> list[GuaranteeRow]:
    return [
        GuaranteeRow(
            TITLES[name],
            format_epsilon(guarantee.epsilon),
            "-" if guarantee.delta is None else f"{guarantee.delta:g}",
            _meaning(name, guarantee, record),
        )
        for name, guarantee in guarantees.items()
    ]


def total_rows(cost: StudyCost, record: str) -> list[GuaranteeRow]:
    """What several runs guarantee together."""
    totals = {
        name: Guarantee(**total.model_dump(), basis="none" if total.epsilon is None else "mechanism")
        for name, total in cost.items()
    }
    return guarantee_rows(Guarantees.model_validate({"noise": "secret", **totals}), record)


def _meaning(name: GuaranteeName, guarantee: Guarantee, record: str) -> str:
    if guarantee.basis == "none":
        return f"No guarantee. {_UNPROTECTED[name]}"
    hidden = _NEIGHBOURS[guarantee.neighbours].format(record=record)
    if guarantee.basis == "implied":
        return f"Implied by local privacy: hides from everyone, the server too, {hidden}."
    if name == "global":
        return f"Hides {hidden} from whoever sees the models. The server is trusted, and cohorts stay secret."
    return f"Hides from everyone, the server too, {hidden}."


def limits(guarantees: Guarantees) -> list[str]:
    """What the guarantees leave out."""
    if all(guarantee.basis == "none" for _, guarantee in guarantees.items()):
        lines = ["This run is not private: the model can reveal the records that it was trained on."]
    elif guarantees.noise == "seeded":
        lines = ["The noise is seeded, so anyone can redraw it: the model is NOT publishable. Remove `seed` for that."]
    else:
        lines = ["The noise is secret. Only model.safetensors, privacy.json and any tokenizer.json are publishable."]
        if guarantees.study is not None:
            lines.append("That holds for private trials: nothing of a trial without privacy is publishable.")
    lines.append("Outside every guarantee: who is on the roster, the public data, and the scores from held-out data.")
    if guarantees.study is not None:
        lines.append(describe_study(guarantees.study))
    return lines


def describe_study(cost: StudyCost) -> str:
    if all(total.epsilon == total.delta == 0 for _, total in cost.items()):
        return f"All {cost.trials} trials train and score on public clients alone. No privacy budget is spent."
    totals = [
        f"{TITLES[name]}: epsilon {format_epsilon(total.epsilon)}, delta {total.delta:g}"
        for name, total in cost.items()
        if total.epsilon is not None
    ]
    if missing := [TITLES[name] for name, total in cost.items() if total.epsilon is None]:
        totals.append(f"no {' or '.join(missing)} guarantee" if totals else "no guarantee")
    return f"All {cost.trials} trials read the same clients. Together they give {'; '.join(totals)}."


def describe_sweep_cost(cost: StudyCost, *, seeded: bool) -> str:
    """`seeded` is whether private clients trained with noise that anyone can redraw."""
    caveat = " That needs secret noise: these trials are seeded, and NOT publishable." if seeded else ""
    return describe_study(cost) + caveat


def describe_spent(epsilons: Mapping[GuaranteeName, float | None]) -> str:
    """For a round's line. It is given the guarantees to name."""
    spent = ", ".join(f"{TITLES[name]} {format_epsilon(epsilon)}" for name, epsilon in epsilons.items())
    return f"epsilon spent: {spent}" if spent else TITLES["none"]


def describe_progress(summary: Mapping[str, Any]) -> str:
    speed = summary["updates_per_second"]
    return (
        f"{summary['rounds']:,} rounds, {summary['client_updates']:,} client updates"
        f"{'' if speed is None else f' ({speed:,.1f} a second)'}{_mean_update(summary)}. "
        f"Stopped because {summary['stopped']}."
    )


def _mean_update(summary: Mapping[str, Any]) -> str:
    if not summary["bytes_sent"]:
        return ""
    updates, rows = summary["client_updates"], summary["rows_sent"]
    size = f", averaging {summary['bytes_sent'] / updates:,.0f} bytes"
    return size if rows is None else f"{size} and {rows / updates:,.0f} embedding rows"
