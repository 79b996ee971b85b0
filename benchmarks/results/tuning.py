"""Tunes an arm on validation data, and then scores it on test data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fedmeta
from fedmeta.data.digest import digest
from fedmeta.evaluation.settings import PersonalizationSettings
from fedmeta.runs.preparation import prepare

Changes = Mapping[str, Any]
Summary = dict[str, Any]

RATE_FACTOR = "rate"
"""In place of a scenario key: a factor on the automatic server rate."""
TUNING_SEED, SEEDS = 100, (0, 1, 2)
_SCORING_KEYS = {f"evaluation.{key}" for key in ("baselines", *PersonalizationSettings.model_fields)}


@dataclass(frozen=True)
class Arm:
    changes: Changes
    axes: Sequence[Sequence[Changes]]
    """Searched one after another, from the first value of each."""
    score: str = "personalized"

    @property
    def is_federated(self) -> bool:
        return self.score == "personalized"

    @property
    def trials(self) -> int:
        return 1 + sum(len(axis) - 1 for axis in self.axes)


@dataclass(frozen=True)
class Bench:
    """One federation. Its summaries are kept in `out`, so that a stopped benchmark goes on where it was."""

    scenario: Path
    changes: Changes
    out: Path

    def tune(self, name: str, arm: Arm) -> Changes:
        chosen = [axis[0] for axis in arm.axes]
        for place, axis in enumerate(arm.axes):
            scores = []
            for chosen[place] in axis:
                trial = {"seed": TUNING_SEED, "evaluation.group": "validation", **_joined(arm.changes, *chosen)}
                scores.append(self.run(trial)["accuracy"][arm.score])
            chosen[place] = axis[scores.index(max(scores))]
            tried = "; ".join(f"{_short(value)}: {score:.2%}" for value, score in zip(axis, scores, strict=True))
            print(f"  {name}, on validation data: {tried}", flush=True)
        return _joined(arm.changes, *chosen)

    def test(self, changes: Changes, seeds: Sequence[int] = SEEDS) -> list[Summary]:
        return [self.run({"seed": seed, **changes}) for seed in seeds]

    def run(self, changes: Changes) -> Summary:
        overrides = {"simulation.workers": 0, "evaluation.baselines": [], **self.changes, **changes}
        kept = self.out / f"{digest(sorted(overrides.items()))}.json"
        if not kept.exists():
            # Resuming a finished run only scores it again.
            folder = self.out / digest(sorted(item for item in overrides.items() if item[0] not in _SCORING_KEYS))
            scenario = self._with_rate(overrides)
            run = fedmeta.run(scenario, out=folder, resume=folder.exists(), observer=fedmeta.Observer())
            kept.write_text(json.dumps(run.metrics))
        summary: Summary = json.loads(kept.read_text())
        return summary

    def _with_rate(self, overrides: dict[str, Any]) -> fedmeta.Scenario:
        factor = overrides.pop(RATE_FACTOR, 1)
        automatic = prepare(fedmeta.load_scenario(self.scenario, overrides)).scenario
        rate = factor * float(automatic.server.learning_rate)
        return fedmeta.load_scenario(automatic, {"server.learning_rate": rate})


def _joined(*tables: Changes) -> Changes:
    return {key: value for table in tables for key, value in table.items()}


def _short(changes: Changes) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in changes.items())
