"""Rounds with shared noise, in the worst case that the assumption allows. The attacker is the server."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Self

import numpy as np
import torch
from flwr.app import Message
from torch import Tensor

from fedmeta.client.host import Admitted
from fedmeta.client.secure import secure_stages
from fedmeta.data.records import Records
from fedmeta.errors import FedmetaError
from fedmeta.masking.collector import RoundLostError
from fedmeta.masking.wire import ProtocolError
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import Sampling
from fedmeta.privacy.randomness import KeySource, SeededKeys, key_source
from fedmeta.protocol.masking import KEYS, read_cells
from fedmeta.protocol.messages import WHOLE, write_request, write_update
from fedmeta.protocol.stages import PLAIN, TRAINING, Stages, message_type
from fedmeta.runs.preparation import Preparation
from fedmeta.server.aggregation.interface import Round
from fedmeta.server.aggregation.shared import SecureAggregator, SharedNoiseAggregator, UnmaskedAggregator
from fedmeta.simulation.credentials import SimulatedCredentials
from fedmeta.simulation.grid import SimulationGrid
from fedmeta.simulation.pool import InProcessPool
from fedmeta.simulation.worker import WorkerSetup
from fedmeta.studies.auditing.canaries import canary_records
from fedmeta.studies.auditing.game import shrunk
from fedmeta.studies.auditing.steering import SteeredPlugins

_LARGEST_MASKED_COHORT = 20


class _CohortGrid(SimulationGrid):
    """The first `real` clients run the ClientApp, the next `blank` send zeros, and the rest drop out."""

    def with_attendance(self, real: int, blank: int = 0, parameters: int = 0) -> Self:
        nodes = list(self.nodes.values())
        self._real, self._blank = set(nodes[:real]), set(nodes[real : real + blank])
        self._zeros = {WHOLE: torch.zeros(parameters, dtype=torch.int32)}
        return self

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        real = []
        for message in messages:
            if message.metadata.dst_node_id in self._real or message.metadata.message_type == message_type(KEYS):
                real.append(message)
            elif message.metadata.dst_node_id in self._blank:
                yield Message(write_update(self._zeros), reply_to=message)
        yield from super().send_and_receive(real)


class WorstCohort:
    """The fewest clients that give a sum, with every colluder among them. The first client is the canary's.

    What the attacker knows is left out: colluders send zeros, and the other honest clients have no records.
    """

    def __init__(self, preparation: Preparation) -> None:
        self._preparation, plan, budgets = preparation, shrunk(preparation.plan), preparation.budgets
        secure, self._typical = preparation.scenario.privacy.secure_aggregation, budgets.typical
        assert secure is not None
        assert plan.sharing is not None
        assert budgets.typical.shared is not None
        self.plan, self.size = plan, plan.sharing.tolerance.cohort
        self.mechanism, self.parameters = budgets.typical.shared, plan.task.count_parameters()
        self._names = [f"client {index}" for index in range(self.size)]
        self._calibrations = dict(zip(self._names, map(_played, budgets.calibrations.values()), strict=False))
        self._nothing = self._records = canary_records(plan, 1)[:0]
        self._ends: list[Tensor] = []
        self._grid = self._grid_with(key_source(preparation.scenario.seed), self._admit)
        self._aggregator = UnmaskedAggregator(self.plan, self._typical, lambda _: None, calls_the_roll=False)
        self._needed = self._fewest(self._aggregator, self._grid)
        self.survivors = min(self._needed, self._fewest_under_masks())
        # From the user's own share, and the aggregator's behaviour: `Tolerance` is under test.
        self.colluders = min(math.ceil(Fraction(str(secure.colluders)) * self.size), self.survivors - 1)
        self.honest = self.survivors - self.colluders

    def sum(self, round_: int, weights: Tensor, canary: Records | Tensor | None) -> Tensor:
        """In cells. `canary` is its client's records, or else the weights at which that client's training ends."""
        self._records = canary if isinstance(canary, Records) else self._nothing
        self._ends = [canary] if isinstance(canary, Tensor) else []
        self._grid.with_attendance(self.honest, self._needed - self.honest, self.parameters)
        cells = self._seen(self._aggregator, self._round(round_, weights, self._grid, self._needed))
        # An attacker who plants nothing finds nothing, which would pass any mechanism.
        if self._ends:
            raise FedmetaError("the audit saw 0 of a client's 1 steps, so it is void")
        return cells

    def shares(self, round_: int, clients: int) -> Tensor:
        """The cells of so many clients without records, each on its own, as no attacker sees them."""
        self._records = self._nothing
        return self._replies(
            self._round(round_, torch.zeros(self.parameters), self._grid.with_attendance(clients), clients)
        )

    def unsampled_reply(self, weights: Tensor, records: Records) -> Tensor:
        """The first client's cells when it samples every record. The noise is the same at each call."""
        own = self._calibrations[self._names[0]]
        whole = replace(own, batches=replace(own.batches, rate=1.0))
        grid = self._grid_with(SeededKeys(0), lambda name: Admitted(name, records, whole))
        return self._replies(self._round(0, weights, grid.with_attendance(1), 1))[0]

    def _replies(self, round_: Round) -> Tensor:
        answers = round_.exchange(TRAINING, dict.fromkeys(round_.cohort, round_.request))
        return torch.from_numpy(np.array([read_cells(reply).view(np.int32) for _, reply in answers], np.float64))

    def _fewest_under_masks(self) -> int:
        """The masked protocol has a threshold of its own. A sparse graph could hide it, by losing a round to chance."""
        if self.size > _LARGEST_MASKED_COHORT:
            return self.size
        keys = key_source(self._preparation.scenario.seed)
        credentials = SimulatedCredentials.drawn(keys)
        stages = secure_stages(lambda context, round_: replace(credentials(context, round_), draw=None))
        return self._fewest(
            SecureAggregator(self.plan, self._typical, lambda _: None, stages),
            self._grid_with(keys, self._admit, stages),
        )

    def _fewest(self, aggregator: SharedNoiseAggregator, grid: _CohortGrid) -> int:
        def gives_a_sum(clients: int) -> bool:
            real = clients if isinstance(aggregator, SecureAggregator) else 0
            grid.with_attendance(real, clients - real, self.parameters)
            # The others drop out, or their places stay empty.
            for number, asked in enumerate((self.size, clients), start=2 * clients):
                with suppress(RoundLostError, ProtocolError):
                    self._seen(aggregator, self._round(number, torch.zeros(self.parameters), grid, asked))
                    return True
            return False

        if (fewest := bisect_left(range(self.size + 1), True, lo=1, key=gives_a_sum)) > self.size:
            raise FedmetaError(f"a whole cohort of {self.size:,} gave no sum, so the audit is void")
        return fewest

    def _seen(self, aggregator: SharedNoiseAggregator, round_: Round) -> Tensor:
        """The server has the sum before it bounds and scales it."""
        return torch.from_numpy(aggregator.sum_of_cells(round_, self.parameters).cells.view(np.int32)).double()

    def _grid_with(self, keys: KeySource, admit: Callable[[str], Admitted], stages: Stages = PLAIN) -> _CohortGrid:
        pool, plugins = InProcessPool(), self._preparation.plugins
        if self._typical.shared_update:
            plugins = SteeredPlugins(plugins.allowed, plugins.folders, bases=plugins.bases, steer=self._steer)
        pool.host(WorkerSetup(self.plan, keys, self._preparation.scenario.simulation.gradients, plugins, stages=stages))
        return _CohortGrid(pool, self._names, admit)

    def _round(self, number: int, weights: Tensor, grid: _CohortGrid, asked: int) -> Round:
        return Round(number, self._names[:asked], write_request(self.plan, number, weights), grid, grid.nodes)

    def _admit(self, name: str) -> Admitted:
        return Admitted(name, self._records if name == self._names[0] else self._nothing, self._calibrations[name])

    def _steer(self, gradient: Tensor) -> Tensor:
        """Clients train in order, so the first step is the canary's."""
        return self._ends.pop() if self._ends else torch.zeros_like(gradient)


def _played(calibration: Calibration) -> Calibration:
    """A whole update is steered, so one step will do, and noise on records would only blur it."""
    return replace(calibration, steps=1, batches=Sampling(1, 1)) if calibration.shared_update else calibration
