"""What a sweep found, and what to doubt in it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmeta.privacy.guarantees import DataTotal, PretrainedModel, Reason, StudyCost
from fedmeta.scenario.sweep import Metric
from fedmeta.studies.sweeping.analysis import Analysis
from fedmeta.studies.sweeping.design import Design
from fedmeta.studies.sweeping.trials import Outcome


@dataclass(frozen=True)
class Sweep:
    design: Design
    metric: Metric
    trials: list[Outcome]
    analysis: Analysis
    cost: StudyCost
    """What all the trials cost the private clients together."""
    warnings: tuple[str, ...]
    folder: Path
    reasons: tuple[Reason, ...]
    """Why the trials' models are not publishable."""
    all_runs: DataTotal | None
    """What a user's data has spent, this sweep included."""
    pretrained: tuple[PretrainedModel, ...]
    """Those that its trials have tuned."""


def doubts(outcomes: Sequence[Outcome], analysis: Analysis) -> Iterator[str]:
    for best in analysis.best:
        setting = best.setting
        where = setting.contender if setting.epsilon is None else f"{setting.contender} at epsilon {setting.epsilon:g}"
        if edge := analysis.edge_of(best):
            yield (
                f"The best rate of {where}, {setting.rate:.3g}, is the {edge} that was tried. "
                "A better one may lie beyond the grid's edge."
            )
    scores = [each.score.value for each in analysis.means if each.score]
    if len(scores) > 1 and math.isclose(min(scores), max(scores), rel_tol=1e-6):
        yield (
            "Every setting has the same score, so the winner means nothing. If personalizing erases the "
            'differences, lower evaluation.steps, or set sweep.metric = "loss.meta".'
        )
    if diverged := sum(each.score is None for each in outcomes):
        yield f"{diverged} of {len(outcomes)} trials diverged or had nothing to score. They count as worst."
    for each in outcomes:
        if each.lost_rounds:
            yield (
                f"Trial {each.trial.number} lost {each.lost_rounds} of its rounds to an interruption. "
                "They stay spent, and its score may be worse for it."
            )
