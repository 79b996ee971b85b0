"""The `[server]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedmeta.settings import Settings


class ServerSettings(Settings):
    rounds: int | None = Field(None, ge=1, le=10_000_000)
    """The most rounds. Left out, as many as it takes to use every client's participations."""
    cohort: int = Field(10, ge=1)
    """Clients in a round. Under global privacy, the expected number."""
    quorum: int | None = Field(None, ge=1)
    """A round with fewer updates is spent and changes nothing. Global privacy is then accounted at rate 1."""
    timeout: float = Field(600.0, ge=1, le=604_800)
    """The seconds that a deployed round waits for its sites. A simulation waits for every client."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The torch optimizer that takes minus the mean update as its gradient."""
    learning_rate: float = Field(1.0, gt=0)
    """With `sgd`, 1 moves the meta-model all the way to the cohort's mean."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """The momentum of `sgd`."""
    schedule: Literal["constant", "linear", "cosine", "inverse"] = "linear"
    """How the learning rate falls over the planned rounds. `inverse` is 1/t."""

    @model_validator(mode="after")
    def _refuse_momentum_that_has_no_effect(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"server.momentum is for sgd, and server.optimizer is {self.optimizer!r}")
        return self

    @model_validator(mode="after")
    def _refuse_a_quorum_above_the_cohort(self) -> Self:
        if self.quorum is not None and self.quorum > self.cohort:
            raise ValueError(f"server.quorum is {self.quorum}; it must be at most server.cohort, {self.cohort}")
        return self
