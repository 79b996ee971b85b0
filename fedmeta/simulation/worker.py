"""Hosts simulated clients, several to a call, behind the real ClientApp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from flwr.app import Context, Error, Metadata

from fedmeta.client.app import Participant, build_client_app
from fedmeta.client.host import ClientData, Host
from fedmeta.errors import FedmetaError
from fedmeta.kernels.devices import require_device
from fedmeta.privacy.mechanisms import Calibration
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.internals import Packed, pack, simulated_context, unpack
from fedmeta.protocol.plan import Plan
from fedmeta.protocol.stages import PLAIN, Stages
from fedmeta.training.gradients.choice import GradientPath
from fedmeta.training.plugins.finding import Plugins

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerSetup:
    """What the simulator gives all of its clients, apart from any message."""

    plan: Plan
    """The plan that their noise was calibrated for."""
    keys: KeySource
    gradients: GradientPath = "fast"
    plugins: Plugins = field(default_factory=Plugins)
    device: str = "cpu"
    stages: Stages = field(default_factory=lambda: PLAIN)


class SimulatedClient(NamedTuple):
    """One simulated client's own side: its data and what its budget allows."""

    data: ClientData
    calibration: Calibration


class Delivery(NamedTuple):
    metadata: Metadata
    simulated: SimulatedClient
    state: Packed | None = None
    """What the client has kept from the earlier messages of this round."""


class Reply(NamedTuple):
    metadata: Metadata
    body: Packed | Error
    state: Packed | None


class _SimulatedHost:
    """The data source and the gate of the clients that are being served. The server's ledger does the charging."""

    def __init__(self, setup: WorkerSetup) -> None:
        require_device(setup.device)
        self._plan = self._checked_plan = setup.plan
        host = Host(self, self, setup.keys, setup.gradients, self._stop_the_run, setup.plugins, setup.device)
        self._app = build_client_app(replace(host, stages=setup.stages))
        # A ClientApp takes one message at a time, so a stack goes to the code behind it, past any stages.
        self._stacking = Participant(host) if setup.device != "cpu" and setup.stages == PLAIN else None

    def answer(self, content: Packed, deliveries: Sequence[Delivery]) -> list[Reply]:
        self._data = {each.metadata.dst_node_id: each.simulated.data for each in deliveries}
        self._calibrations = {each.simulated.data.client: each.simulated.calibration for each in deliveries}
        asked = [(unpack(to, content), simulated_context(to.dst_node_id, state)) for to, _, state in deliveries]
        replies = self._stacking.answer_together(asked) if self._stacking else [self._app(*each) for each in asked]
        states = (pack(context.state) if context.state else None for _, context in asked)
        return [
            Reply(each.metadata, each.error if each.has_error() else pack(each.content), state)
            for each, state in zip(replies, states, strict=True)
        ]

    def load(self, context: Context, plan: Plan) -> ClientData:
        return self._data[context.node_id]

    def admit(self, client: str, plan: Plan, round_: int) -> Calibration:
        if plan is not self._checked_plan and plan != self._plan:
            raise FedmetaError("the request's plan is not the one that the noise was calibrated for")
        self._checked_plan = plan
        return self._calibrations[client]

    @staticmethod
    def _stop_the_run(error: Exception) -> None:
        # Whoever simulates holds all the data, and a failure would recur on every client.
        raise error


class Worker:
    def host(self, setup: WorkerSetup) -> None:
        self._host = _SimulatedHost(setup)

    def deliver(self, content: Packed, deliveries: Sequence[Delivery]) -> list[Reply]:
        return self._host.answer(content, deliveries)

    def call(self, job: Callable[[], T]) -> T:
        return job()
