"""Hosts simulated clients, several to a call, behind the real ClientApp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from flwr.app import Context, Error, Message, Metadata

from fedmeta.client.app import Participant, build_client_app
from fedmeta.client.host import ClientData, Host
from fedmeta.errors import FedmetaError
from fedmeta.kernels.devices import require_device
from fedmeta.privacy.mechanisms import Calibration
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.internals import Packed, pack, simulated_context, unpack
from fedmeta.protocol.plan import Plan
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


class SimulatedClient(NamedTuple):
    """One simulated client's own side: its data and what its budget allows."""

    data: ClientData
    calibration: Calibration


class Delivery(NamedTuple):
    metadata: Metadata
    simulated: SimulatedClient


class Reply(NamedTuple):
    metadata: Metadata
    body: Packed | Error


class _SimulatedHost:
    """The data source and the gate of the clients that are being served. The server's ledger does the charging."""

    def __init__(self, setup: WorkerSetup) -> None:
        require_device(setup.device)
        self._plan = self._checked_plan = setup.plan
        host = Host(self, self, setup.keys, setup.gradients, self._stop_the_run, setup.plugins, setup.device)
        self._app, self._stacking = build_client_app(host), None if setup.device == "cpu" else Participant(host)

    def answer(self, content: Packed, deliveries: Sequence[Delivery]) -> list[Message]:
        self._data = {metadata.dst_node_id: simulated.data for metadata, simulated in deliveries}
        self._calibrations = {simulated.data.client: simulated.calibration for _, simulated in deliveries}
        requests = [(unpack(metadata, content), simulated_context(metadata.dst_node_id)) for metadata, _ in deliveries]
        # A ClientApp takes one message at a time, so a stack goes to the code behind it.
        return self._stacking.answer_together(requests) if self._stacking else [self._app(*each) for each in requests]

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
        replies = self._host.answer(content, deliveries)
        return [Reply(each.metadata, each.error if each.has_error() else pack(each.content)) for each in replies]

    def call(self, job: Callable[[], T]) -> T:
        return job()
