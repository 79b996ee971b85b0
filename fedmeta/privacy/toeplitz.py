"""Buffered linear Toeplitz matrices (Dvijotham et al. 2024, McMahan et al. 2024), and their sensitivity."""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]


@dataclass(frozen=True, order=True)
class Toeplitz:
    """Lower-triangular, with `c_0 = 1` and `c_i = sum_j scales_j * decays_j^(i-1)`. Without buffers, the identity."""

    decays: tuple[float, ...]
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        falls = all(0 <= each <= 1 for each in (*self.decays, *self.scales, sum(self.scales)))
        if not falls or len(self.decays) != len(self.scales):
            raise ValueError(f"the sensitivity needs coefficients that fall and are not negative, unlike {self}")

    def coefficients(self, count: int) -> Numbers:
        column: Numbers = np.eye(1, count)[0]
        for decay, scale in zip(self.decays, self.scales, strict=True):
            column[1:] += scale * decay ** np.arange(count - 1)
        return column

    def lasting_share(self, rounds: int) -> float:
        """The root mean square of the noise in the rounds' running sums, over that of noise which nothing cancels."""
        if not self.decays:
            return 1.0
        from scipy.signal import lfilter  # Slow to import, and no worker needs it.

        # The generating function of the coefficients is `above / below`.
        factors = [np.array([1, -decay]) for decay in self.decays]
        below = reduce(np.convolve, factors)
        above = below + sum(
            reduce(np.convolve, factors[:j] + factors[j + 1 :], np.array([0, scale]))
            for j, scale in enumerate(self.scales)
        )
        variances = np.cumsum(lfilter(below, above, np.ones(rounds)) ** 2)
        return float(np.sqrt(variances.mean() / ((rounds + 1) / 2)))


IDENTITY = Toeplitz((), ())
# From google-parfait/federated-compute. A run's ledger records them, so other values would stop it from resuming.
PUBLISHED = Toeplitz(
    decays=(0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778),
    scales=(0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734),
)


@dataclass(frozen=True, order=True)
class Turns:
    """What the sampler and the ledger enforce for each client."""

    rounds: int
    max_participations: int
    min_separation: int
    """The least difference between the numbers of two of its rounds."""


@lru_cache(maxsize=8)
def worst_shifts(matrix: Toeplitz, turns: Turns) -> Numbers:
    """How far each round's row moves, in clips, for the worst client: it comes first, and then as often as it may."""
    rounds, count, separation = turns.rounds, turns.max_participations, min(turns.min_separation, turns.rounds)
    laps = -(-rounds // separation)
    shifts = matrix.coefficients(laps * separation).reshape(laps, separation).cumsum(0)
    shifts[count:] = shifts[count:] - shifts[: max(0, laps - count)]
    return shifts.ravel()[:rounds]


@lru_cache(maxsize=8)
def sensitivities(matrix: Toeplitz, turns: Turns) -> Numbers:
    """In clips, of the first round, the first two, and so on."""
    return np.sqrt(np.cumsum(worst_shifts(matrix, turns) ** 2))
