"""The `[simulation]` table."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from fedmeta.settings import Settings


class SimulationSettings(Settings):
    """These change the speed of a run and its logs, and never a guarantee."""

    workers: int | None = Field(None, ge=0, le=4096)
    """Ray actors. 0 runs in process. Left out, one for each core, up to 8, or for each CPU of a joined cluster."""
    address: str | None = None
    """The Ray cluster to join: `"auto"` or `"host:port"`. Left out, a private one is started."""
    gradients: Literal["fast", "opacus", "loop"] = "fast"
    """The implementation of the clipped sum. `loop` takes one record at a time."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where clients train. The noise, the server and the scoring stay on the CPU."""
    plugin_folder: str | None = None
    """Where `module:name` plug-ins are looked for, besides the working folder. Left out, the scenario's folder."""
    tensorboard: bool = False
    """Also log each round to `tensorboard/` in the run's folder. Needs the extra `tensorboard`."""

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
