"""The contents of `summary.json` and of a line of `metrics.jsonl`."""

from collections.abc import Mapping
from typing import Any

from fedmeta.evaluation.jobs import Scores
from fedmeta.evaluation.scores import Score
from fedmeta.evaluation.settings import BASELINES
from fedmeta.privacy.settings import GUARANTEE_NAMES
from fedmeta.runs.preparation import Preparation
from fedmeta.server.app import RoundReport
from fedmeta.simulation.attendance import COUNTS

FORMAT_VERSION = 1
MEASURES = ("loss", "accuracy", "top3_accuracy", "perplexity")
MODEL_SCORES = ("meta", "personalized")


def round_entry(report: RoundReport, seconds: float, scores: Scores) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "round": report.round,
        "seconds": seconds,
        "cohort": report.cohort,
        "updates": report.updates,
        "bytes_sent": report.bytes_sent,
        "rows_sent": report.rows_sent,
        "epsilon": dict(zip(GUARANTEE_NAMES, report.spend, strict=True)),
        "clip": report.clip,
        **(figures(scores, MODEL_SCORES) if scores else {}),
    }


def summarise(
    preparation: Preparation, history: list[dict[str, Any]], scores: Scores, all_spent: bool
) -> dict[str, Any]:
    federation, evaluation = preparation.federation, preparation.scenario.evaluation
    groups = {name: len(getattr(federation, name)) for name in ("public", "training", "validation", "test")}
    # The first round pays for imports and compilation.
    seconds = sum(entry["seconds"] for entry in history[1:])
    return {
        "version": FORMAT_VERSION,
        "task": preparation.plan.task.kind,
        "data": federation.name,
        "generated": federation.generated,
        "deployed": preparation.is_deployed,
        "record": federation.record_unit,
        "clients": sum(groups.values()),
        "groups": groups,
        "parameters": preparation.parameters,
        # A site picks its own path, and does not tell.
        "gradients": None if preparation.is_deployed else preparation.model.gradients._asdict(),
        "rounds": len(history),
        "stopped": _why_it_stopped(preparation, all_spent, len(history)),
        "client_updates": sum(entry["updates"] for entry in history),
        **{name: _total(history, name) or 0 for name in COUNTS},
        "updates_per_second": sum(entry["updates"] for entry in history[1:]) / seconds if seconds else None,
        "bytes_sent": _total(history, "bytes_sent") or 0,
        "rows_sent": _total(history, "rows_sent"),
        "scored": f"{evaluation.group} {evaluation.holdout}",
        "scored_words": scores["meta"].words if scores else 0,
        **figures(scores, (*MODEL_SCORES, *BASELINES)),
        "warnings": list(preparation.warnings),
        "scored_clients": client_entries(scores),
    }


def figures(
    scores: Mapping[str, Score], names: tuple[str, ...], measures: tuple[str, ...] = MEASURES
) -> dict[str, dict[str, float | None]]:
    return {
        measure: {name: getattr(scores[name], measure) if name in scores else None for name in names}
        for measure in measures
    }


def client_entries(scores: Scores) -> list[dict[str, Any]]:
    """Each scored client's own figures, for the models and baselines that were scored."""
    names = tuple(name for name in (*MODEL_SCORES, *BASELINES) if name in scores)
    return [
        {
            "id": client,
            "scored_words": score.words,
            **figures({name: scores[name].by_client[client] for name in names}, names, ("accuracy", "loss")),
        }
        for client, score in (scores[names[0]].by_client.items() if names else ())
    ]


def _total(history: list[dict[str, Any]], key: str) -> int | None:
    """None if no round has a count."""
    counts = [entry[key] for entry in history if entry.get(key) is not None]
    return sum(counts) if counts else None


def _why_it_stopped(preparation: Preparation, all_spent: bool, rounds: int) -> str:
    budgets = preparation.budgets
    if lost := budgets.rounds - rounds:
        return f"all {budgets.rounds:,} planned rounds are spent, {lost:,} of them lost to an interruption"
    if budgets.cohorts is not None:
        return f"all {budgets.rounds:,} planned rounds have run, as global privacy requires"
    if all_spent:
        return f"no client has budget left (client.max_participations = {budgets.participations})"
    if (online := preparation.scenario.availability.online) < 1:
        return (
            f"all {budgets.rounds:,} planned rounds have run, with budget left over (availability.online = {online:g})"
        )
    return f"all {budgets.rounds:,} planned rounds have run"
