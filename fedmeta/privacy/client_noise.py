"""The mechanisms of one client."""

import math
from dataclasses import dataclass, replace
from typing import Self

from fedmeta.privacy.event import Event
from fedmeta.privacy.mechanisms import LocalGaussian, Sampling
from fedmeta.privacy.shares import SharedGaussian

# A client of the nominal size fills an eighth of its capacity, which costs it a sixteenth of its signal.
_CAPACITY_OVER_BATCH = 8
_LEAST_CAPACITY = 32


@dataclass(frozen=True)
class Calibration:
    """All that one participation may do with a client's records."""

    steps: int
    batches: Sampling
    """A `SampledGaussian` under task-global privacy."""
    local: LocalGaussian | None = None
    capacity: int | None = None
    """If set, every step computes exactly so many records: blank ones fill a sample up, and a larger one is thinned."""
    shared_update: SharedGaussian | None = None
    """Global privacy with shared noise."""

    @property
    def shared(self) -> SharedGaussian | None:
        """The mechanism whose share is the client's reply, if there is one."""
        return self.batches if isinstance(self.batches, SharedGaussian) else self.shared_update

    def with_fixed_work(self) -> Self:
        """For a client whose time others can see. The events stay the same."""
        return replace(self, capacity=max(_LEAST_CAPACITY, math.ceil(_CAPACITY_OVER_BATCH * self.batches.divisor)))

    def taper(self, sampled: int) -> float:
        """The factor on the sum of a sample of this size, which keeps a capacity from raising the sensitivity.

        In a full step a new record displaces another, so each may count half. Below that, the factor falls in a line
        from 1, and what a new record takes from the others is less than it loses itself.
        """
        return 1.0 if self.capacity is None else 1 - min(sampled, self.capacity) / (2 * self.capacity)

    def task_global_event(self, participations: int) -> Event | None:
        return self.batches.event(self.steps * participations)

    def local_event(self, participations: int) -> Event | None:
        return self.local.event(participations) if self.local else None
