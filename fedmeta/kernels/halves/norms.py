"""Bounds from Gram matrices, for the products in bfloat16."""

import numpy as np

from fedmeta.kernels.compiling import Count, Doubles, Floats, Pairs, kernel, routine
from fedmeta.kernels.halves.amx import HAS_AMX
from fedmeta.kernels.halves.blocks import BLOCK, multiply_strip
from fedmeta.kernels.halves.packing import in_pairs
from fedmeta.kernels.lanes import WIDTH
from fedmeta.kernels.norms import add_lower_grams, bounds_from_grams
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

# Under this bound on a squared norm, a record's sum cannot overflow before its factor meets it.
_LARGEST_UNSCALED = 1e68
_PAIRS_IN_FLOAT32 = 128


@kernel
def _add_grams_in_lanes(grams: Doubles, values: Pairs) -> int:
    return 2 * add_lower_grams(grams, values)


@kernel
def _add_grams_on_amx(grams: Doubles, values: Pairs) -> int:
    """Its count of additions holds in whatever order the unit adds, and covers each term that is flushed to zero."""
    positions, width = values.shape[1], int(values.shape[2])
    rows = max(1, BLOCK // positions) * positions
    _add_blocks(grams, values.reshape(-1, width), aligned_empty(_PAIRS_IN_FLOAT32, COLUMNS), aligned_empty(rows, rows))
    return 2 * min(width, _PAIRS_IN_FLOAT32) + 2 * width // WIDTH


@routine
def _add_blocks(grams: Doubles, rows: Pairs, strip: Floats, sums: Floats) -> None:
    """The records that fit in `sums` go together, and what they give with each other is not read."""
    positions = grams.shape[1]
    for first in range(0, len(rows), len(sums)):
        for term in range(0, rows.shape[1], len(strip)):
            left = rows[first : first + len(sums), term : term + len(strip)]
            for column in range(0, len(left), COLUMNS):
                transpose(strip, left[column:], np.False_)
                multiply_strip(sums[:, : len(left)], column, left, strip, None, np.False_, (strip[:0], strip[:0]))
            for start in range(0, len(left), positions):
                own = grams[(first + start) // positions]
                for t in range(positions):
                    for s in range(t + 1):
                        own[t, s] += sums[start + t, start + s]


_add_grams = _add_grams_on_amx if HAS_AMX else _add_grams_in_lanes


@kernel
def bounds_in_pairs(gradient: Pairs, inputs: tuple[Floats, ...], biases: Count) -> Doubles:
    """The inputs are rounded as the weight's gradient rounds them."""
    records, positions, _ = gradient.shape
    of_gradients, of_inputs = np.zeros((records, positions, positions)), np.zeros((records, positions, positions))
    additions = _add_grams(of_gradients, gradient)
    for each in inputs:
        additions += _add_grams(of_inputs, in_pairs(each))
    bounds = bounds_from_grams(of_gradients, of_inputs, biases, additions)
    for record in range(records):
        if not bounds[record] < _LARGEST_UNSCALED:
            bounds[record] = np.inf
    return bounds
