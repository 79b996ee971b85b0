"""The `[server]` table."""

import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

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
    weighting: Literal["auto", "equal"] = "auto"
    """`auto` weighs each update by its noise and its signal, [where it can](training.md#weights)."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """It takes minus the mean update as its gradient. Left out, an untuned LSTM without privacy gets `adam`."""
    learning_rate: float | Literal["auto"] = 1.0
    """With `sgd`, 1 moves all the way to the cohort's mean. An untuned LSTM gets [`"auto"`](training.md#rates)."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """The momentum of `sgd`."""
    schedule: Literal["constant", "linear", "cosine", "inverse"] = "linear"
    """How the learning rate falls over the planned rounds. `inverse` is 1/t."""

    def decay(self, round_: int, rounds: int) -> float:
        """The schedule's factor on the learning rate. Rounds count from 1."""
        done = (round_ - 1) / rounds
        by_schedule = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "inverse": 1 / round_,
        }
        return by_schedule[self.schedule]

    @field_validator("learning_rate", mode="before")
    @classmethod
    def _refuse_other_rates(cls, value: Any) -> Any:
        if value != "auto" and not (type(value) in (int, float) and 0 < value < math.inf):
            raise ValueError(f'server.learning_rate is {value!r}; it must be above 0, or "auto"')
        return value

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
