"""The audits of shared noise. The attacker is the server with its colluders, and sees each round's sum."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fedmeta.data.records import Records
from fedmeta.privacy.event import Event
from fedmeta.studies.auditing.canaries import CROWD, Cliff, canary_records, rows_read, trap
from fedmeta.studies.auditing.cohort import WorstCohort
from fedmeta.studies.auditing.game import MOST_RELEASES, OVERSHOOT, View, two_directions
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel, unflatten


class Bait(NamedTuple):
    """One round: what the server sends, and what the canary's client has in each world."""

    weights: Tensor
    absent: Records | None
    present: Records | Tensor
    directions: Tensor
    """The canary's, and a second one to watch."""
    known: float = 0.0
    """The clips along the first that are in both worlds."""


class SumGame:
    """Rounds take the baits in turn."""

    def __init__(self, cohort: WorstCohort, baits: Sequence[Bait], event: Event, participations: int) -> None:
        self._cohort, self._baits, self._steps = cohort, baits, event.compositions // participations
        self._rounds = min(participations, max(1, MOST_RELEASES // self._steps))
        self.claimed, self.played = event, event.repeated(self._rounds * self._steps)
        self._touched = torch.zeros(cohort.parameters, dtype=torch.bool)
        parts = unflatten(self._touched, FlatModel(seeded_model(cohort.plan.task, seed=0)).layout)
        for name, rows in rows_read(cohort.plan.task).items():
            parts[name][rows] = True

    def play(self, trial: int, present: bool) -> View:
        view, mechanism = View([], []), self._cohort.mechanism
        for turn in range(self._rounds):
            bait = self._baits[turn % len(self._baits)]
            cells = self._cohort.sum(
                trial * self._rounds + turn, bait.weights, bait.present if present else bait.absent
            )
            aimed, other = (bait.directions.double() @ cells * (mechanism.grid / mechanism.clip / self._steps)).tolist()
            view.aimed.append(aimed - bait.known)
            # Noise that skips cells leaves the low bits to the canary, and noise that skips rows leaves zeros.
            view.other.extend([other, float(cells.remainder(2).sum()), float(cells[self._touched].count_nonzero())])
        return view


def update_baits(cohort: WorstCohort) -> list[Bait]:
    """A client whose training ends far beyond the clip, and one that adds only its share."""
    start, ways = torch.zeros(cohort.parameters), two_directions(cohort.parameters)
    return [Bait(start, None, each[0] * (OVERSHOOT * cohort.mechanism.clip), each) for each in (ways, ways.flip(0))]


def record_baits(cohort: WorstCohort) -> list[Bait]:
    """A client with one canary record, and the same client without it."""
    weights, ways = zip(*(trap(cohort.plan.task, cohort.mechanism.clip, seed) for seed in (1, 2)), strict=True)
    canary, directions = canary_records(cohort.plan, 1), torch.stack(ways)
    return [Bait(weights[turn], None, canary, directions.roll(turn, 0)) for turn in range(2)]


def crowd_baits(cohort: WorstCohort, cliff: Cliff) -> list[Bait]:
    """The same, among other records that would amplify it in a second step."""
    records, directions = canary_records(cohort.plan, CROWD + 1), torch.stack([cliff.direction, cliff.jump])
    return [Bait(cliff.weights, records[:CROWD], records, directions, known=CROWD)]
