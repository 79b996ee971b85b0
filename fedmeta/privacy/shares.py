"""Shared noise: each client adds a part of the noise on a sum, and secure aggregation hides all but that sum."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedmeta.kernels.portable import Array
from fedmeta.privacy.event import Event
from fedmeta.privacy.mechanisms import RECORDS_PER_FLOAT32_SUM, SampledGaussian
from fedmeta.privacy.noise import add_gaussian, grid_for
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.tolerance import GRAPH_FAILURE, Tolerance

_WHOLE_NUMBERS_OF_FLOAT32 = 2**23
# Without noise, the grid is as fine as for a share of this many clips.
_FINEST_SHARE = 2.0**-10


@dataclass(frozen=True)
class SharedGaussian(SampledGaussian):
    """`deviation` and `event` are those of the sum, which the honest clients' shares add up to.

    A share spans at least 16 cells of its grid. So the sum of rounded shares has the law of the Gaussian mechanism
    plus noise that depends on nothing, to within a factor of 1 + exp(-1000).
    """

    tolerance: Tolerance

    @property
    def share_deviation(self) -> float:
        return self.deviation / math.sqrt(self.tolerance.honest)

    @property
    def grid(self) -> float:
        return grid_for(self.share_deviation or _FINEST_SHARE * self.clip)

    def share(self, total: Array, stream: Stream) -> Tensor:
        """The numbers of the cells of `total` plus a share of the noise, modulo 2^32. It overwrites `total`."""
        # A number that float32 had to round would no longer add up with the others.
        if _is_float32(total) and RECORDS_PER_FLOAT32_SUM * self.clip / self.grid > _WHOLE_NUMBERS_OF_FLOAT32:
            total = _converted(total, "float64")
        add_gaussian(total, self.share_deviation, stream, scale=1 / self.grid)
        cells = total if self.deviation else total.round()
        return torch.as_tensor(_converted(cells if _is_float32(cells) else _converted(cells, "int64"), "int32"))

    def event_alone(self, releases: int) -> Event:
        """What is left if the server sees the client's own update."""
        return Event(self.noise_multiplier / math.sqrt(self.tolerance.honest), self.rate, releases)

    def assumption(self) -> str:
        cohort = self.tolerance
        return (
            f"In each round's sum, at least {cohort.honest:,} clients add their share of the noise and keep it secret: "
            f"of a cohort of {cohort.cohort:,}, up to {cohort.dropouts:,} may drop out and up to {cohort.colluders:,} "
            "may collude with the server or attack on their own. Each client has a true list of its peers' keys. A "
            "site takes it from its policy. A simulation assumes it, and also a random graph that is drawn after the "
            f"cohort and not by the server, which fails with a chance of at most {GRAPH_FAILURE:g} a round."
        )

    def sentences(self) -> list[str]:
        return [
            f"The noise is shared: this client adds 1/{self.tolerance.honest} of its variance, and masks its reply. "
            f"Noise multiplier of the sum: {self.noise_multiplier}. Clip: {self.clip}. Sampling rate: {self.rate:.6g}."
        ]


def _is_float32(values: Array) -> bool:
    return bool(values.itemsize == 4)


def _converted(values: Array, dtype: str) -> Array:
    return values.to(getattr(torch, dtype)) if isinstance(values, Tensor) else values.astype(dtype)
