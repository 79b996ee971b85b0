"""What the simulator or a site supplies to the ClientApp. A message never supplies any of it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from flwr.app import Context

from fedmeta.data.records import Records
from fedmeta.privacy.mechanisms import Calibration
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.plan import Plan
from fedmeta.protocol.stages import PLAIN, Stages
from fedmeta.training.gradients.choice import GradientPath
from fedmeta.training.plugins.finding import Plugins


class ClientData(NamedTuple):
    client: str
    records: Records


class DataSource(Protocol):
    def load(self, context: Context, plan: Plan) -> ClientData: ...


class BudgetGate(Protocol):
    def admit(self, client: str, plan: Plan, round_: int) -> Calibration:
        """The calibration for one participation that is already charged. Raises to refuse it."""


def _log_failure(error: Exception) -> None:
    logging.getLogger("fedmeta.client").error("could not answer a request", exc_info=error)


@dataclass(frozen=True)
class Host:
    data: DataSource
    gate: BudgetGate
    keys: KeySource
    gradients: GradientPath = "fast"
    on_failure: Callable[[Exception], None] = _log_failure
    """Receives the detail that the server must not see."""
    plugins: Plugins = field(default_factory=Plugins)
    device: str = "cpu"
    loops_own_models: bool = False
    """Train a model that is not built in one record at a time. No trial covers all weights a server may send."""
    stages: Stages = field(default_factory=lambda: PLAIN)
