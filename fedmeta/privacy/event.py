"""What a mechanism tells the accountant."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from fedmeta.privacy.toeplitz import Toeplitz, Turns
from fedmeta.settings import is_none

if TYPE_CHECKING:
    from dp_accounting import DpEvent


@dataclass(frozen=True, order=True)
class Correlation:
    """How a whole run comes to be one release. The event's multiplier is `deviation / sensitivity`, both in clips."""

    deviation: float
    sensitivity: float
    matrix: Toeplitz
    turns: Turns


@dataclass(frozen=True, order=True)
class GaussianEvent:
    """Gaussian releases, each from a fresh Poisson sample. The multiplier is deviation over sensitivity."""

    noise_multiplier: float
    sample_rate: float
    compositions: int
    kind: Annotated[Literal["gaussian"], Field(exclude=True)] = "gaussian"
    """In a file, an event that names no kind is this one."""
    correlation: Annotated[Correlation | None, Field(exclude_if=is_none)] = None

    def repeated(self, compositions: int) -> Self:
        """The same release, composed another number of times."""
        return replace(self, compositions=compositions)

    def dp_event(self) -> "DpEvent":
        import dp_accounting  # A second of start-up that workers never need.

        release = dp_accounting.GaussianDpEvent(float(self.noise_multiplier))
        if self.sample_rate < 1:
            release = dp_accounting.PoissonSampledDpEvent(self.sample_rate, release)
        return dp_accounting.SelfComposedDpEvent(release, self.compositions)


Event = GaussianEvent
"""The union of all events, which files tell apart by `kind`. A new member needs its own accountant in `account`."""


def merge_multipliers(first: float, second: float) -> float:
    """Two Gaussian releases from one sample are a single event with this multiplier."""
    return 0.0 if 0 in (first, second) else float((first**-2 + second**-2) ** -0.5)


def remaining_multiplier(merged: float, first: float) -> float:
    """The second release's multiplier that `merge_multipliers` takes to `merged`. Needs first > merged."""
    return 0.0 if merged == 0 else float((merged**-2 - first**-2) ** -0.5)
