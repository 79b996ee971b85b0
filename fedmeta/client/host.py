"""What the simulator or a site supplies to the ClientApp. A message never supplies any of it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from flwr.app import Context

from fedmeta.data.records import Records
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.randomness import KeySource
from fedmeta.protocol.plan import Plan
from fedmeta.protocol.stages import PLAIN, Stages
from fedmeta.training.gradients.choice import GradientPath
from fedmeta.training.plugins.finding import Plugins


class Admitted(NamedTuple):
    """A client's own side of one participation: its records, and what its budget allows."""

    client: str
    records: Records
    calibration: Calibration


def _log_failure(error: Exception) -> None:
    logging.getLogger("fedmeta.client").error("could not answer a request", exc_info=error)


@dataclass(frozen=True)
class Host:
    admit: Callable[[Context, Plan, int], Admitted]
    """The gate, for a participation in this round that is already charged. It raises to refuse one."""
    keys: KeySource
    gradients: GradientPath = "fast"
    on_failure: Callable[[Exception], None] = _log_failure
    """Receives the detail that the server must not see."""
    plugins: Plugins = field(default_factory=Plugins)
    device: str = "cpu"
    stages: Stages = field(default_factory=lambda: PLAIN)
    loops_own_models: bool = False
    """Train a model that is not built in one record at a time. No trial covers all weights a server may send."""
