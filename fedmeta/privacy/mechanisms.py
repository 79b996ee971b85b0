"""The three mechanisms. Each is one frozen value that gives its noise, its `Event` and its sentence in a statement."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.kernels.compiling import Doubles, Floats, kernel, routine
from fedmeta.kernels.devices import as_array
from fedmeta.kernels.portable import Array
from fedmeta.privacy.event import Event, merge_multipliers
from fedmeta.privacy.noise import add_gaussian, grid_for
from fedmeta.privacy.randomness import Stream

# Covers the float32 rounding of a factor and of the values that it scales.
_ROUNDING_MARGIN = 1 - 2.0**-20
_SMALLEST_NORMAL = np.finfo(np.float32).tiny
_ADAPTIVE_RATE = 0.2
_ADAPTIVE_CLIP_RANGE = (1e-9, 1e9)

RECORDS_PER_FLOAT32_SUM = 120
# Adding n terms within the clip errs by at most n (n + 3) / 2^25 clips in float32, in each of two neighbouring
# worlds. The rest of this covers the float64 sum of the groups, for a batch of up to five million records.
_SUM_ROUNDING = 2.0**-10


def clip_factors(norms: Doubles, clip: float) -> Floats:
    """The float32 factors that bring each norm within `clip`. A norm that is not finite gets zero."""
    return _clip_factors(norms.reshape(-1), clip).reshape(norms.shape)


@kernel
def _clip_factors(norms: Doubles, clip: float) -> Floats:
    factors = np.zeros(len(norms), np.float32)
    for i, norm in enumerate(norms):
        factors[i] = clip_factor(norm, clip)
    return factors


@routine
def clip_factor(norm: float, clip: float) -> float:
    factor = clip * _ROUNDING_MARGIN / norm
    # This drops a NaN too. A subnormal factor has too few digits for the margin to cover its rounding.
    return min(factor, 1.0) if factor >= _SMALLEST_NORMAL else 0.0


def clip_update(update: Tensor, clip: float) -> bool:
    """Bring a flat update within `clip` in place, or to zero if it is not finite. True if it was left whole."""
    factor = float(clip_factors(torch.linalg.vector_norm(update, dtype=torch.float64).cpu().numpy(), clip))
    if factor == 0:
        update.zero_()
    elif factor < 1:
        update.mul_(factor)
    return factor == 1


@dataclass(frozen=True)
class Sampling:
    """Poisson samples and the divisor of their sums. Both numbers are public, never a count of the data.

    It protects nothing. A mechanism on samples overrides it, and training asks nothing else of one.
    """

    rate: float
    divisor: float
    selects_rows: ClassVar[bool] = False

    @property
    def term_clip(self) -> float | None:
        """The bound on the norm of one term of the sum, if there is one."""
        return None

    @property
    def deviation(self) -> float:
        return 0.0

    @property
    def mean_deviation(self) -> float:
        return self.deviation / self.divisor

    def event(self, releases: int) -> Event | None:
        return None

    def sentences(self) -> list[str]:
        return [f"Each step samples a record with the chance {self.rate:.6g}."]

    def most_revealing(self) -> Self:
        """Among the settings that have this event, those that an audit should attack."""
        return self

    def select(
        self, lookups: NDArray[np.int64], table_rows: int, stream: Stream, taper: float = 1.0
    ) -> NDArray[np.int64]:
        """The ascending rows of the embedding tables that a step may update."""
        return np.arange(table_rows)

    def noised(self, total: Array, stream: Stream) -> Self:
        """Add the noise to a float64 sum in place. Returns what then releases it in float32."""
        return self

    def draw(self, population: int, stream: Stream) -> NDArray[np.intp]:
        return (stream.uniform(population) <= self.rate).nonzero()[0]

    def release(self, total: Tensor, stream: Stream) -> None:
        """Turn a sample's flat sum into its mean, in place."""
        total.div_(self.divisor)

    def descend(self, weights: Tensor, total: Tensor, learning_rate: float, stream: Stream) -> None:
        """Release the sum, take a step of plain SGD with it, and leave it zero."""
        self.release(total, stream)
        weights.sub_(total, alpha=learning_rate)
        total.zero_()


@dataclass(frozen=True)
class SampledGaussian(Sampling):
    """Task-global privacy: a sum of terms within `clip`, which one term moves by at most `sensitivity`."""

    clip: float
    noise_multiplier: float

    @property
    def term_clip(self) -> float:
        return self.clip

    @property
    def sensitivity(self) -> float:
        """The clip, and what the term can change in the rounding of the others."""
        return self.clip * (1 + _SUM_ROUNDING)

    @property
    def deviation(self) -> float:
        return self.noise_multiplier * self.sensitivity

    def noised(self, total: Array, stream: Stream) -> Self:
        """The total becomes the numbers of its noised cells, so that its release has the usual bits."""
        grid = grid_for(self.deviation)
        add_gaussian(total, self.deviation, stream, scale=1 / grid)
        return replace(self, divisor=self.divisor / grid, noise_multiplier=0.0)

    def release(self, total: Tensor, stream: Stream) -> None:
        add_gaussian(as_array(total), self.deviation, stream, scale=1 / self.divisor)

    def descend(self, weights: Tensor, total: Tensor, learning_rate: float, stream: Stream) -> None:
        # The sum meets its noise before it meets the weights, whose rounding a server could choose.
        add_gaussian(
            as_array(total), self.deviation, stream, scale=-learning_rate / self.divisor, onto=as_array(weights)
        )

    def event(self, releases: int) -> Event:
        return Event(self.noise_multiplier, self.rate, releases)

    def sentences(self) -> list[str]:
        noise = f"Noise multiplier: {self.event(1).noise_multiplier}."
        return [*super().sentences(), f"A record's gradient is clipped to {self.clip}. {noise}"]


@dataclass(frozen=True)
class AdaptiveClip:
    """Andrew et al. 2021. Each valid update votes +1/2 if it was under the bound and -1/2 if not."""

    quantile: float
    vote_deviation: float

    @property
    def noise_multiplier(self) -> float:
        return 2 * self.vote_deviation


@dataclass(frozen=True)
class CohortGaussian(SampledGaussian):
    """Global privacy: the terms are clients' updates. Their votes are a second release from the same sample."""

    adaptive: AdaptiveClip | None = None
    secret_cohorts: bool = True
    """If not, cohorts are still drawn at `rate`, but a sample that outsiders can see amplifies nothing."""

    @property
    def sensitivity(self) -> float:
        """The server adds updates without rounding."""
        return self.clip

    @property
    def lasting_share(self) -> float:
        """Of the deviation, what later rounds leave in the running sum."""
        return 1.0

    def event(self, releases: int) -> Event:
        multiplier = self.noise_multiplier
        if self.adaptive is not None:
            multiplier = merge_multipliers(multiplier, self.adaptive.noise_multiplier)
        return Event(multiplier, self.rate if self.secret_cohorts else 1.0, releases)

    def adapted(self, votes: float, stream: Stream) -> Self:
        """The next round's mechanism. It has another clip, and the same event."""
        if self.adaptive is None:
            return self
        tally = np.array([votes], np.float64)
        add_gaussian(tally, self.adaptive.vote_deviation, stream)
        share_whole = 0.5 + float(tally[0]) / self.divisor
        log_clip = math.log(self.clip) - _ADAPTIVE_RATE * (share_whole - self.adaptive.quantile)
        return replace(self, clip=math.exp(np.clip(log_clip, *np.log(_ADAPTIVE_CLIP_RANGE))))


@dataclass(frozen=True)
class LocalGaussian:
    """Local privacy: any two updates within `clip` are at most `2 * clip` apart, which is the sensitivity."""

    clip: float
    noise_multiplier: float

    @property
    def deviation(self) -> float:
        return self.noise_multiplier * 2 * self.clip

    def release(self, update: Tensor, stream: Stream) -> None:
        """Clip and noise a flat update in place."""
        clip_update(update, self.clip)
        add_gaussian(as_array(update), self.deviation, stream)

    def event(self, releases: int) -> Event:
        return Event(self.noise_multiplier, 1.0, releases)

    def sentences(self) -> list[str]:
        return [f"The whole update is clipped to {self.clip}. Noise multiplier: {self.noise_multiplier}."]
