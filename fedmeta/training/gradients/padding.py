"""Keeps a record's arithmetic the same whatever else is in its batch.

Vectorised kernels round differently in the rows that are left over from their blocks, and an LSTM with
chaotic weights grows that into another gradient altogether. Adding one record could then move the other
records' terms of the clipped sum, by more than the clip.
"""

import math
from functools import cache

import torch

from fedmeta.models.task import Batch

_ROWS_PER_BLOCK = 8


def records_per_block(slots: int) -> int:
    """The fewest records whose slots leave no rows over."""
    return _ROWS_PER_BLOCK // math.gcd(_ROWS_PER_BLOCK, slots)


def padded_to_blocks(batch: Batch) -> Batch:
    """The batch, followed by blank records up to the end of its last block."""
    return _with_blanks(batch, -batch.size % records_per_block(batch.present.shape[1]))


def padded_to_one_block(batch: Batch) -> Batch:
    """Enough where leftover rows round like the others. Products of very few rows never do."""
    return _with_blanks(batch, -(-_ROWS_PER_BLOCK // batch.present.shape[1]) - batch.size)


@cache
def products_round_alike(fan_out: int, fan_in: int) -> bool:
    """Whether, on this machine, a row's product with such a weight has the same bits among any number of rows."""
    random = torch.Generator().manual_seed(0)
    weight = torch.rand(fan_out, fan_in, generator=random) - 0.5
    for matrix in (weight, weight.T):
        rows, start = (torch.rand(3 * _ROWS_PER_BLOCK, size, generator=random) - 0.5 for size in matrix.shape)
        whole = torch.addmm(start, rows, matrix)
        for count in range(_ROWS_PER_BLOCK, 2 * _ROWS_PER_BLOCK):
            if not torch.equal(torch.addmm(start[-count:], rows[-count:], matrix), whole[-count:]):
                return False
    return True


def _with_blanks(batch: Batch, blanks: int) -> Batch:
    if blanks <= 0:
        return batch
    return Batch(*(torch.cat([part, part.new_zeros(blanks, *part.shape[1:])]) for part in batch))
