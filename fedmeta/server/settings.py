"""The `[server]` table."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmeta.settings import Settings, table_of_switch

Decay = Annotated[float, Field(ge=0, lt=1, strict=True)]


class EarlyStoppingSettings(Settings):
    patience: int = Field(3, ge=1)
    """The run stops after this many checks in a row that do not lower the best validation loss."""
    every: int | None = Field(None, ge=1)
    """The number of rounds between two checks. The default is a twentieth of the planned rounds."""
    min_gain: float = Field(0.0, ge=0)
    """A loss counts as lower only if it is below the best one by more than this."""
    score: Literal["personalized", "meta"] = "personalized"
    """Whose loss is checked: that of the `personalized` models, or that of the `meta`-model, which is quicker."""
    clients: int = Field(100, ge=1)
    """At most this many validation clients are scored in a check."""


class ServerSettings(Settings):
    rounds: int | None = Field(None, ge=1, le=10_000_000)
    """The largest number of rounds. By default, there are as many as it takes to use every client's participations."""
    cohort: int = Field(10, ge=1)
    """The number of clients in a round. Under global privacy the cohort is random, and this is its expected size.
    With `privacy.secure_aggregation` the size is fixed, and its default [follows from the
    roster](shared-noise.md#defaults)."""
    quorum: int | None = Field(None, ge=1)
    """If set, a round with fewer updates than this leaves the model unchanged, though its budget is spent. Global
    privacy is then accounted with no credit for sampling."""
    timeout: float = Field(600.0, ge=1, le=604_800)
    """The number of seconds that a deployed round waits for its sites. A simulation waits for every client."""
    weighting: Literal["auto", "equal"] = "auto"
    """`auto` weighs each update by its noise and its signal, [where it can](training.md#weights). `equal` gives all
    updates the same weight."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The server's optimizer, `sgd` or `adam`, which takes the negated mean update as its gradient. The default becomes
    `adam` if the built-in LSTM trains without privacy or with shared noise, and you set neither a learning rate nor
    `momentum`."""
    learning_rate: float | Literal["auto"] = 1.0
    """The server's learning rate. With `sgd`, 1 moves the model all the way to the cohort's mean. If the model is the
    built-in LSTM and you set neither this nor `client.learning_rate`, the default is `"auto"`, which [fits the rate to
    the noise](training.md#rates)."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """The momentum of the server's `sgd`."""
    betas: tuple[Decay, Decay] = Field((0.9, 0.999), strict=False)
    """The decay rates of the two moments of the server's `adam`. With `privacy.secure_aggregation`, whose rounds are
    few and large, the default is `[0.5, 0.9]`."""
    whitening: bool = False
    """Whether clients take their gradients in [coordinates fitted to the public text](shared-noise.md#whitening), in
    which noise does less harm. It is on by default if the built-in LSTM starts warm and shares task-global noise."""
    schedule: Literal["constant", "linear", "cosine", "inverse"] = "linear"
    """How the server's learning rate changes over the planned rounds: `constant`, `linear`, `cosine`, or `inverse`,
    which divides it by the round's number."""
    early_stopping: EarlyStoppingSettings | None = None
    """If `true` or a table, the run [stops once the loss on validation clients no longer
    falls](running.md#stopping-early), and keeps its best model. The guarantees stay those of the whole plan."""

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

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _read_a_switch(cls, value: Any) -> Any:
        return table_of_switch("server.early_stopping", value)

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
