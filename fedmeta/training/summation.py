"""Sums a batch so that one record changes the rounding of only a few others.

Records are added in float32 within small groups, and the groups in float64. `RECORDS_PER_FLOAT32_SUM` has the bound.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.kernels.devices import as_array
from fedmeta.kernels.portable import Array
from fedmeta.privacy.mechanisms import RECORDS_PER_FLOAT32_SUM
from fedmeta.privacy.randomness import Stream
from fedmeta.tasks.task import Batch


def stable_groups(batch: Batch, stream: Stream) -> Iterator[Batch]:
    """Each record has a random place in [0, 1], and a stretch with too many records is halved.

    One more record joins one group or splits it. With consecutive records as groups, it would shift all later ones.
    """
    places = stream.uniform(batch.size)

    def groups(members: NDArray[np.intp], low: float, high: float) -> Iterator[Batch]:
        if len(members) > RECORDS_PER_FLOAT32_SUM:
            middle = (low + high) / 2
            yield from groups(members[places[members] <= middle], low, middle)
            yield from groups(members[places[members] > middle], middle, high)
        elif len(members):
            yield Batch(*(torch.from_numpy(part.numpy()[members]) for part in batch))

    return groups(np.arange(batch.size), 0, 1)


class WideSum:
    """The float64 total of some places of a float32 gradient. On the CPU it is in NumPy, as `empty_like` explains."""

    def __init__(self, gradient: Tensor, places: Tensor | slice) -> None:
        self._gradient, self._places = gradient, places
        size = len(gradient[places])
        self.total: Array = np.zeros(size) if gradient.is_cpu else gradient.new_zeros(size, dtype=torch.float64)

    def take(self) -> None:
        """Move what the gradient holds into the total."""
        self.total += as_array(self._gradient[self._places])
        self._gradient[self._places] = 0

    def give_back(self) -> None:
        if isinstance(self._places, slice):
            self._gradient[self._places].copy_(torch.as_tensor(self.total))
        else:
            self._gradient[self._places] = torch.as_tensor(self.total).float()
