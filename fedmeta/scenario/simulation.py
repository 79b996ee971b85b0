"""The `[simulation]` table."""

from typing import Literal

from pydantic import Field

from fedmeta.settings import Settings


class SimulationSettings(Settings):
    """These change the speed of a run, and never a guarantee."""

    workers: int | None = Field(None, ge=0, le=4096)
    """Ray actors. 0 runs in process. Left out, one for each core, up to 8."""
    gradients: Literal["fast", "opacus"] = "fast"
    """The implementation of the clipped sum."""
    device: Literal["cpu"] = "cpu"
    """Where clients train."""
    plugin_folder: str | None = None
    """Where `module:name` plug-ins are looked for, besides the working folder. Left out, the scenario's folder."""
