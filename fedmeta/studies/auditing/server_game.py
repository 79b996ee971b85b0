"""The audit of the mechanism that runs in the server. The attacker sees the model after each round."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NoReturn

from flwr.app import Message

from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.mechanisms import Sampling
from fedmeta.privacy.randomness import key_source
from fedmeta.protocol.messages import WHOLE, Update, read_request, write_update
from fedmeta.runs.preparation import Preparation
from fedmeta.server.app import Coordinator
from fedmeta.server.settings import ServerSettings
from fedmeta.simulation.grid import SimulationGrid
from fedmeta.simulation.pool import InProcessPool
from fedmeta.studies.auditing.game import (
    CANARY,
    MOST_RELEASES,
    OVERSHOOT,
    View,
    beyond_pure_noise,
    shrunk,
    two_directions,
)
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel

# With these, a round moves the model by exactly the noised mean.
_TRANSPARENT_STEP = ServerSettings(optimizer="sgd", learning_rate=1.0, schedule="constant")


class _CanaryGrid(SimulationGrid):
    """One client that does not train: it answers with prepared updates in turn, or not at all."""

    def __init__(self) -> None:
        super().__init__(InProcessPool(), [CANARY], self._no_client)
        self.updates: list[Update] = []

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        for message in messages if self.updates else ():
            yield Message(write_update(self.updates[read_request(message).round % 2]), reply_to=message)

    @staticmethod
    def _no_client(client: str) -> NoReturn:
        raise LookupError(f"{client} holds no data")


class GlobalGame:
    """A client that sends a huge update whenever it is sampled, and one that contributes nothing.

    The other clients are left out, since the attacker may know their updates. Rate and divisor stay the plan's.
    """

    def __init__(self, preparation: Preparation) -> None:
        budgets, self._seed = preparation.budgets, preparation.scenario.seed
        assert budgets.cohorts is not None
        self._mechanism, rounds = budgets.cohorts, min(budgets.rounds, MOST_RELEASES)
        self.claimed, self.played = self._mechanism.event(budgets.rounds), self._mechanism.event(rounds)
        roster = {CANARY: Calibration(1, Sampling(rate=1, divisor=1))}
        self._budgets = replace(budgets, calibrations=roster, participations=rounds, rounds=rounds)
        self._plan, self._grid = shrunk(preparation.plan), _CanaryGrid()
        model = FlatModel(seeded_model(self._plan.task, seed=0))
        self._directions = two_directions(len(model.weights))
        self._updates: list[Update] = [{WHOLE: each * (OVERSHOOT * self._mechanism.clip)} for each in self._directions]

    def play(self, trial: int, present: bool) -> View:
        view = View([], [])
        self._grid.updates = self._updates if present else []
        keys = key_source(None if self._seed is None else self._seed << 32 | trial)
        with closing(Ledger.create(None, self._budgets)) as ledger:
            server = Coordinator(self._plan, _TRANSPARENT_STEP, ledger, keys, checkpoint=None, warns_of_absence=False)
            weights = server.meta.model.weights.zero_()
            for report in server.rounds(self._grid, self._grid.nodes):
                assert report.clip is not None
                assert server.clip is not None
                turn = report.round % 2
                along = (self._directions @ weights * (self._mechanism.divisor / report.clip)).tolist()
                view.aimed.append(along[turn])
                # An adaptive bound is published too, and it carries the votes.
                view.other.extend([along[1 - turn], math.log(server.clip / report.clip)])
                deviation = replace(self._mechanism, clip=report.clip).deviation
                view.other.append(beyond_pure_noise(weights, deviation, 1 / self._mechanism.divisor))
                weights.zero_()
        return view
