"""What the fast path asks of a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

Array = Any
"""A NumPy array for the compiled kernels, whose small operations cost a fraction of a tensor's. Else a tensor."""

EPSILON = torch.finfo(torch.float32).eps
TINY = torch.finfo(torch.float32).tiny
UNDERFLOW = TINY / EPSILON
"""Added to a squared length, it makes a relative error bound cover squares that underflowed."""


class Recurrence(NamedTuple):
    states: Array
    previous: Array
    """The state before each position."""
    cells: Array
    gates: Array


class Kernels(Protocol):
    """Activations are [records, positions, width], and factors and bounds are [records].

    Where `stacks` is true, every array, a weight too, may have an axis of clients in front.
    """

    device: torch.device
    stacks: bool
    rounds_rows_alike: bool
    """Whether a record's results have the same bits in a batch of any size."""

    def array(self, tensor: Tensor) -> Array:
        """Shares the memory of a contiguous tensor on the device, and copies any other."""

    def tensor(self, array: Array) -> Tensor:
        """Shares the memory."""

    def from_host(self, values: NDArray[Any]) -> Array: ...

    def to_host(self, array: Array) -> NDArray[Any]: ...

    def affine(self, inputs: Array, weight: Array, bias: Array | None) -> Array: ...

    def input_gradient(self, gradient: Array, weight: Array) -> Array: ...

    def add_weight_gradient(
        self, total: Array, bias_total: Array | None, gradient: Array, inputs: Array, factors: Array
    ) -> None:
        """Add each record's gradient times its factor. A factor of zero drops NaNs too."""

    def bounds_by_grams(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        """`sum(G G^T * A A^T)` in float64, where A joins the inputs and a 1 for each bias, plus all that float32
        can have lost, which is everything when positions cancel.

        A float32 dot product whose terms go through n additions errs by at most `n * eps / 2` times the two lengths.
        So the whole sum errs by at most `(n_G + n_A) * eps / 2 * (sum_t |g_t| |a_t|)^2`. The bound adds twice that, and
        `2 * positions * eps` times the same square for the rounding of the clipped sum itself.
        """

    def bounds_by_forming(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        """The same kind of bound from each record's gradient itself, which costs less when positions are many."""

    def recur(self, gates: Array, weight: Array) -> Recurrence:
        """Run an LSTM layer from the input's part of its gates [rows, positions, 4 * hidden], and use those up."""

    def recur_back(self, run: Recurrence, weight: Array, of_states: Array) -> Array:
        """The gradient of the gates' sums. It uses the recurrence's gates up."""

    def cross_entropy(self, logits: Array, targets: Array, gradient: Array) -> Array:
        """Each record's mean over its targets, but for negative ones. It writes `gradient`, which may be `logits`."""

    def look_up(self, table: Array, tokens: Array) -> Array: ...

    def merge_repeats(self, tokens: Array, gradient: Array) -> Array:
        """Move the gradients of all of a token's positions in a record to its first."""

    def squared_norms(self, rows: Array) -> Array:
        """Of each record, in float64."""

    def take_rows(self, total: Array, rows: Array) -> Array:
        """Move distinct rows out of one table, and leave zeros."""

    def add_rows(self, total: Array, tokens: Array, rows: Array, factors: Array) -> None:
        """The tokens must have passed `look_up`. A factor of zero drops NaNs too."""
