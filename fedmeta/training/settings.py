"""The `[client]` table."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmeta.plugin_names import Options, PluginName
from fedmeta.privacy.settings import AdaFestSettings
from fedmeta.settings import Settings

MOST_NOMINAL_RECORDS = 10**9


class TrainingSettings(Settings):
    """How every client trains. This part is public, and travels in the plan."""

    optimizer: PluginName = "sgd"
    """`sgd`, `signsgd`, `adam`, `adam-bc`, an entry point, or `module:Class`."""
    optimizer_options: Options = Field(default_factory=dict)
    """Keyword arguments of the optimizer, such as `momentum`."""
    learning_rate: float = Field(1.0, gt=0)
    """Its learning rate. Left out: for `sgd` 1, or 10 / (clip * steps) under task-global privacy; else 0.01."""
    steps: int = Field(1, ge=1, le=1_000_000)
    """Steps in one participation."""
    batch_size: int = Field(64, ge=1)
    """The expected batch of a client of the nominal size. Left out, `nominal_records` if that is a number."""
    windows: int = Field(1, ge=1, le=256)
    """The most windows that a sampled record contributes. They are clipped together. Left out, 4 for the LSTM."""
    max_participations: int = Field(1, ge=1, le=1_000_000)
    """How many rounds a client may take part in. The noise is calibrated for all of them."""
    release: Literal["last", "average"] = "last"
    """Whether the update leads to the last iterate or to the average of the iterates."""
    clipping: PluginName | None = None
    """A clipping rule for task-global privacy: an entry point, or `module:function`."""
    clipping_options: Options = Field(default_factory=dict)
    """Keyword arguments of the clipping rule."""
    adafest: AdaFestSettings | None = None
    """If present, each step updates only a private selection of the embedding's rows."""
    embedding_rows: int | None = Field(None, ge=0)
    """Train and send only the embedding's first so many rows, the commonest public words. 0 freezes it."""

    @property
    def is_plain_sgd(self) -> bool:
        return self.optimizer == "sgd" and not self.optimizer_options

    @property
    def chooses_rows(self) -> bool:
        """Whether only some of the embedding's rows are trained."""
        return self.adafest is not None or self.embedding_rows is not None

    @model_validator(mode="after")
    def _refuse_two_choices_of_rows(self) -> Self:
        if self.adafest is not None and self.embedding_rows is not None:
            raise ValueError("client.adafest and client.embedding_rows each choose the rows to train; give one")
        return self


class ClientSettings(TrainingSettings):
    nominal_records: int | dict[str, int] | Literal["actual"] = 64
    """The public size that sets the sampling rate: a number, a table by client, or `"actual"`."""

    @field_validator("nominal_records", mode="before")
    @classmethod
    def _refuse_other_sizes(cls, value: Any) -> Any:
        sizes = value.values() if isinstance(value, dict) else [] if value == "actual" else [value]
        for size in sizes:
            if type(size) is not int or not 1 <= size <= MOST_NOMINAL_RECORDS:
                raise ValueError(
                    f'{size!r} is no size; give a whole number from 1 to 10^9, a table of them by client, or "actual"'
                )
        return value

    def shared(self) -> TrainingSettings:
        """Without the nominal sizes, whose table names other clients."""
        return TrainingSettings(**self.model_dump(exclude={"nominal_records"}))
