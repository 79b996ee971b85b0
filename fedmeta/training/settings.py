"""The `[client]` table."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmeta.plugin_names import Options, PluginName
from fedmeta.privacy.settings import AdaFestSettings
from fedmeta.settings import Settings

MOST_NOMINAL_RECORDS = 10**9
MOST_PARTICIPATIONS = 1_000_000


class TrainingSettings(Settings):
    """How every client trains. This part is public, and travels in the plan."""

    optimizer: PluginName = "sgd"
    """The optimizer that each client uses: `sgd`, `signsgd`, `adam`, `adam-bc`, or a plug-in named by its entry point
    or as `module:Class`."""
    optimizer_options: Options = Field(default_factory=dict)
    """The keyword arguments of the optimizer, such as `momentum`."""
    learning_rate: float = Field(1.0, gt=0)
    """The client optimizer's learning rate. For `sgd`, the default is 10 / (clip * steps) under task-global privacy and
    1 without it. For any other optimizer it is 0.01."""
    steps: int = Field(1, ge=1, le=1_000_000)
    """The number of optimizer steps that a client takes each time it takes part in a round."""
    batch_size: int = Field(64, ge=1)
    """The expected number of records in a batch, for a client that has `nominal_records` of them. If `nominal_records`
    is a number, that is the default, so every record is in every batch."""
    windows: int = Field(1, ge=1, le=256)
    """The most windows that one sampled record contributes to a step. They are clipped together. The default is 4 for
    the built-in LSTM, or 8 with `privacy.secure_aggregation`, and 1 for other models."""
    max_participations: int = Field(1, ge=1, le=MOST_PARTICIPATIONS)
    """How many rounds a client may take part in. The noise is calibrated for all of them. With
    `privacy.secure_aggregation`, the defaults of this and of `batch_size` [follow from the
    roster](shared-noise.md#defaults)."""
    release: Literal["last", "average"] = "last"
    """Whether a client's update leads to its weights after the `last` step, or to their `average` over its steps."""
    clipping: PluginName | None = None
    """A plug-in that scales each record's gradient under task-global privacy, named by its entry point or as
    `module:function`."""
    clipping_options: Options = Field(default_factory=dict)
    """The keyword arguments of the clipping rule."""
    adafest: AdaFestSettings | None = None
    """If this table is present, each step updates only a privately selected set of the embedding's rows."""
    embedding_rows: int | None = Field(None, ge=0)
    """If set, only this many of the embedding's first rows, the commonest public words, are trained and sent. 0 freezes
    the embedding."""

    @property
    def is_plain_sgd(self) -> bool:
        return self.optimizer == "sgd" and not self.optimizer_options

    @property
    def chooses_rows(self) -> bool:
        """Whether only some of the embedding's rows are trained."""
        return self.adafest is not None or self.embedding_rows is not None

    @property
    def sends_its_gradient(self) -> bool:
        """Whether an update is a multiple of one whole gradient, which the server can then map to other coordinates."""
        return self.is_plain_sgd and self.steps == 1 and not self.chooses_rows

    def require_a_plain_gradient(self) -> None:
        """For shared task-global noise, where a client sends its noised gradient and takes no step."""
        if not self.is_plain_sgd:
            raise ValueError(
                "with privacy.secure_aggregation a client sends its gradient, so client.optimizer must be plain sgd; "
                'use server.optimizer = "adam" or server.momentum, or privacy.protect = ["global"]'
            )
        if self.chooses_rows:
            raise ValueError(
                f"client.{'adafest' if self.adafest else 'embedding_rows'} sends some rows of the embedding, and "
                "privacy.secure_aggregation adds up whole gradients; leave one of them out"
            )

    @model_validator(mode="after")
    def _refuse_two_choices_of_rows(self) -> Self:
        if self.adafest is not None and self.embedding_rows is not None:
            raise ValueError("client.adafest and client.embedding_rows each choose the rows to train; give one")
        return self


class ClientSettings(TrainingSettings):
    nominal_records: int | dict[str, int] | Literal["actual"] = 64
    """A public stand-in for a client's number of records. Each record is sampled with probability `batch_size /
    nominal_records`. Give a number, a table of numbers by client, or `"actual"`, which [makes the true sizes
    public](privacy.md#sizes)."""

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
