"""Flower's run config for the ServerApp."""

from pydantic import Field

from fedmeta.protocol.names import NAME_PATTERN
from fedmeta.settings import Settings


class Launch(Settings):
    """Every site can read this. The paths are on the SuperLink's machine."""

    scenario: str
    study: str = Field(pattern=NAME_PATTERN)
    out: str
    sites: int = Field(ge=1)
    """How many sites to wait for before the study is offered."""
    evaluation: str = ""
    """A public text to score the model on."""
    resume: bool = False
