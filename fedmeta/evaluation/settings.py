"""The `[evaluation]` table."""

from typing import Literal, get_args

from pydantic import Field

from fedmeta.settings import Settings

Baseline = Literal["unigram", "bigram", "alone", "public_only"]
BASELINES: tuple[Baseline, ...] = get_args(Baseline)


class PersonalisationSettings(Settings):
    """A site's policy takes these keys too."""

    passes: float = Field(8, ge=0, le=10_000)
    """Personalisation is plain SGD without noise, for this many passes over the client's windows."""
    steps: int | None = Field(None, ge=0)
    """A fixed number of steps for every client, in place of `passes`."""
    learning_rate: float = Field(0.3, gt=0)
    """The rate of personalisation's first step. It falls in a line to zero."""
    batch_size: int = Field(32, ge=1)
    """Windows in one step of personalisation."""


class EvaluationSettings(PersonalisationSettings):
    holdout: Literal["clients", "records"] = "clients"
    """Score held-out clients, or, for a few sites that all train, held-back records."""
    records: int = Field(20, ge=1)
    """With `holdout = "records"`: how many each client holds back for testing, and as many for validation."""
    group: Literal["test", "validation"] = "test"
    """Which held-out data is scored. Tune on `validation`."""
    clients: int = Field(100, ge=0)
    """At most this many clients are scored. 0 scores none."""
    every: int = Field(0, ge=0)
    """Also score every so many rounds. 0 scores only the final model."""
    baselines: tuple[Baseline, ...] = Field(BASELINES, strict=False)
    """The baselines to score beside the model."""
