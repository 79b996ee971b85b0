"""The `[simulation]` and `[availability]` tables."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from fedmeta.settings import Settings


class SimulationSettings(Settings):
    """These change the speed of a run and its logs, and never a guarantee."""

    workers: int | None = Field(None, ge=0, le=4096)
    """The number of Ray actors that train clients. With 0, clients train in the calling process. The default is one for
    each core, up to 8, or one for each CPU of a cluster that you join."""
    address: str | None = None
    """The Ray cluster to join, as `"auto"` or `"host:port"`. By default, a private cluster is started."""
    gradients: Literal["fast", "opacus", "loop"] = "fast"
    """How the sum of clipped gradients is computed: by the `fast` path, by `opacus`, or in a `loop` over one record at
    a time."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where clients train and add their noise, `cpu` or `cuda`. The server and the scoring stay on the CPU."""
    plugin_folder: str | None = None
    """A folder in which `module:name` plug-ins are looked for, besides the working folder. The default is the
    scenario's folder."""
    tensorboard: bool = False
    """If true, each round is also logged to `tensorboard/` in the run's folder. This needs the extra `tensorboard`."""

    @model_validator(mode="after")
    def _refuse_an_address_that_cannot_be_used(self) -> Self:
        if self.address is not None and not re.fullmatch(r"auto|[^/\s]+:\d+", self.address):
            raise ValueError(
                f'simulation.address is {self.address!r}; it must be "auto" or "host:port" as `ray start` prints it, '
                "on a machine of the cluster"
            )
        if self.address is not None and self.workers == 0:
            raise ValueError("simulation.address joins a Ray cluster, and simulation.workers = 0 uses none")
        return self


class AvailabilitySettings(Settings):
    """Drawn afresh for each client and round. These change what is learnt, and never a guarantee."""

    online: float = Field(1.0, gt=0, le=1)
    """The chance that a simulated client can be reached in a round. A client that cannot be reached spends no
    budget."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The chance that a chosen client's update never arrives. Its budget stays spent, and its update counts as zero."""
