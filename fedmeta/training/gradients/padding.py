"""Keeps a record's arithmetic the same whatever else is in its batch.

torch's kernels round differently in the rows that are left over from their blocks, and a model with chaotic weights
grows that into another gradient altogether. Adding one record could then move the other records' terms of the
clipped sum, by more than the clip. Our compiled kernels treat every row alike, and need no padding.
"""

import math

import torch

from fedmeta.tasks.task import Batch

_ROWS_PER_BLOCK = 8


def records_per_block(slots: int) -> int:
    """The fewest records whose slots leave no rows over."""
    return _ROWS_PER_BLOCK // math.gcd(_ROWS_PER_BLOCK, slots)


def padded_to_blocks(batch: Batch) -> Batch:
    return padded_to(batch, records_per_block(batch.present.shape[1]))


def padded_to(batch: Batch, multiple: int) -> Batch:
    """The batch, followed by blank records up to a multiple of so many."""
    return with_blanks(batch, -batch.size % multiple)


def with_blanks(batch: Batch, blanks: int) -> Batch:
    if not blanks:
        return batch
    return Batch(*(torch.cat([part, part.new_zeros(blanks, *part.shape[1:])]) for part in batch))
