"""What was trained and for how long, in plain words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from fedmeta.report.wording import TITLES, counted


def describe_parameters(trained: int, base: int | None) -> str:
    if base is None:
        return f"{trained:,} parameters"
    return f"{trained:,} trained parameters beside the pretrained model's {base:,}"


def describe_size(summary: Mapping[str, Any]) -> str:
    return describe_parameters(summary["parameters"], summary.get("pretrained", {}).get("parameters"))


def describe_progress(summary: Mapping[str, Any]) -> str:
    speed = summary["updates_per_second"]
    return (
        f"{summary['rounds']:,} rounds, {summary['client_updates']:,} client updates"
        f"{'' if speed is None else f' ({speed:,.1f} a second)'}{_mean_update(summary)}. "
        f"Stopped because {summary['stopped']}.{_early_stop(summary.get('early_stopping'))}"
    )


def _early_stop(stop: Mapping[str, Any] | None) -> str:
    if stop is None:
        return ""
    kept = " No check found a finite validation loss."
    if stop["best_round"] is not None:
        kept = f" The model is that of round {stop['best_round']:,}, which did best on the validation clients."
    if not stop["unspent_rounds"]:
        return kept
    left = [counted(stop["unspent_rounds"], "round"), counted(stop["unspent_participations"], "participation")]
    epsilons = [f"{TITLES[name]} epsilon {each:.3g}" for name, each in stop["unspent_epsilon"].items() if each]
    caveat = " The guarantees stay those of the whole plan, since the stop depended on the models."
    is_private = any(each is not None for each in stop["unspent_epsilon"].values())
    return f"{kept} Left unspent: {', '.join(left + epsilons)}.{caveat if is_private else ''}"


def _mean_update(summary: Mapping[str, Any]) -> str:
    if not summary["bytes_sent"]:
        return ""
    updates, rows = summary["client_updates"], summary["rows_sent"]
    size = f", averaging {summary['bytes_sent'] / updates:,.0f} bytes"
    return size if rows is None else f"{size} and {rows / updates:,.0f} embedding rows"
