"""Hosts simulated clients, several to a call, behind the real ClientApp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from flwr.app import Context, Error, Metadata

from fedmeta.client.app import build_client_app
from fedmeta.client.host import ClientData, Host
from fedmeta.errors import FedmetaError
from fedmeta.privacy.mechanisms import Allowance
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.internals import Packed, pack, simulated_context, unpack
from fedmeta.protocol.plan import Plan
from fedmeta.training.gradients.choice import GradientPath
from fedmeta.training.plugins.finding import Plugins

T = TypeVar("T")


@dataclass(frozen=True)
class Hosting:
    """What the simulator gives all of its clients, apart from any message."""

    plan: Plan
    """The plan that their allowances were calibrated for."""
    keys: KeySource
    gradients: GradientPath = "fast"
    plugins: Plugins = field(default_factory=Plugins)


class Tenant(NamedTuple):
    """One simulated client's own side: its data and what its budget allows."""

    data: ClientData
    allowance: Allowance


class Delivery(NamedTuple):
    metadata: Metadata
    tenant: Tenant


class Reply(NamedTuple):
    metadata: Metadata
    body: Packed | Error


class _SimulatedHost:
    """The data source and the gate of whichever client is being served. The server's ledger does the charging."""

    tenant: Tenant

    def __init__(self, hosting: Hosting) -> None:
        self._plan = hosting.plan
        self.app = build_client_app(
            Host(self, self, hosting.keys, hosting.gradients, self._stop_the_run, hosting.plugins)
        )

    def load(self, context: Context, plan: Plan) -> ClientData:
        return self.tenant.data

    def admit(self, client: str, plan: Plan, round_: int) -> Allowance:
        if plan != self._plan:
            raise FedmetaError("the request's plan is not the one that the noise was calibrated for")
        return self.tenant.allowance

    @staticmethod
    def _stop_the_run(error: Exception) -> None:
        # Whoever simulates holds all the data, and a failure would recur on every client.
        raise error


class Worker:
    def host(self, hosting: Hosting) -> None:
        self._host = _SimulatedHost(hosting)

    def deliver(self, content: Packed, deliveries: Sequence[Delivery]) -> list[Reply]:
        replies = []
        for metadata, self._host.tenant in deliveries:
            reply = self._host.app(unpack(metadata, content), simulated_context(metadata.dst_node_id))
            replies.append(Reply(reply.metadata, reply.error if reply.has_error() else pack(reply.content)))
        return replies

    def call(self, job: Callable[[], T]) -> T:
        return job()
