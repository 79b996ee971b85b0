"""Global privacy for clients that take turns, with noise that later rounds partly cancel (DP-FTRL)."""

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context, Decimal

import torch
from torch import Tensor

from fedmeta.privacy.event import Correlation, Event
from fedmeta.privacy.mechanisms import CohortGaussian
from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.toeplitz import Toeplitz, Turns, sensitivities

# So that a machine whose powers differ in the last bit still finds the event that is in the ledger.
_ROUND_UP = Context(prec=9, rounding=ROUND_CEILING)
# The most relative error, in units of 2^-53, that a term gathers in a round in a buffer, and on its way out.
_ROUNDINGS_PER_ROUND, _FURTHER_ROUNDINGS = 8, 32
_ERROR_OF_THE_NORM = 2.0**-30


@dataclass(frozen=True, kw_only=True)
class CorrelatedGaussian(CohortGaussian):
    """The whole run is one Gaussian release of the matrix times the rounds' sums. Sampling earns it nothing.

    `noise_multiplier` is the deviation of a round's fresh noise in clips. `Buffers.release` adds that noise.
    """

    matrix: Toeplitz
    turns: Turns
    clients: int

    def run_sensitivity(self, rounds: int) -> float:
        """In clips, of the first so many rounds, with what all clients' terms can round to in both neighbours."""
        roundings = _ROUNDINGS_PER_ROUND * self.turns.rounds + _FURTHER_ROUNDINGS
        margin = 1 + 2 * self.clients * roundings * 2.0**-53 + _ERROR_OF_THE_NORM
        return float(_ROUND_UP.plus(Decimal(sensitivities(self.matrix, self.turns)[rounds - 1] * margin)))

    @property
    def lasting_share(self) -> float:
        return self.matrix.lasting_share(self.turns.rounds)

    def event(self, releases: int) -> Event:
        sensitivity, turns = self.run_sensitivity(releases), replace(self.turns, rounds=releases)
        correlation = Correlation(self.noise_multiplier, sensitivity, self.matrix, turns)
        return Event(self.noise_multiplier / sensitivity, 1.0, 1, correlation=correlation)

    def release(self, total: Tensor, stream: Stream) -> None:
        raise TypeError("a release of correlated noise needs the run's Buffers")


class Buffers:
    """What the mechanism remembers of earlier rounds. It holds their sums without noise: as secret as the data."""

    def __init__(self, mechanism: CorrelatedGaussian, parameters: int) -> None:
        self._mechanism = mechanism
        shape = (len(mechanism.matrix.decays), parameters)
        self._sums, self._released = (torch.zeros(shape, dtype=torch.float64) for _ in range(2))
        self._round = torch.tensor(0)
        self.state = {"sums": self._sums, "released": self._released, "round": self._round}
        """The tensors that a release changes, all in place."""

    @property
    def remembers(self) -> bool:
        """False for independent noise, which has no buffer."""
        return len(self._sums) > 0

    def release(self, round_: int, total: Tensor, stream: Stream) -> None:
        """Turn a round's float64 sum into its noised mean, in place. Rounds that were left out count as zero."""
        mechanism, skipped = self._mechanism, round_ - int(self._round) - 1
        if skipped < 0 or round_ > mechanism.turns.rounds:
            raise ValueError(f"round {round_} is released already, or not among the {mechanism.turns.rounds} planned")
        self._round.fill_(round_)
        row = total + self._carried(self._sums, skipped)
        self._sums.add_(total)
        add_gaussian(row.numpy(), mechanism.deviation, stream)
        # From here on only points of the grid are read, so undoing the matrix is post-processing.
        torch.sub(row, self._carried(self._released, skipped), out=total)
        self._released.add_(total)
        total.div_(mechanism.divisor)

    def _carried(self, buffers: Tensor, skipped: int) -> Tensor:
        """What earlier rounds add to this round's row. It leaves the buffers aged to this round."""
        matrix, carried = self._mechanism.matrix, buffers.new_zeros(buffers.shape[1])
        for buffer, decay, scale in zip(buffers, matrix.decays, matrix.scales, strict=True):
            carried.add_(buffer, alpha=scale * decay**skipped)
            buffer.mul_(decay ** (skipped + 1))
        return carried
