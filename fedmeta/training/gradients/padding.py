"""Keeps a record's arithmetic the same whatever else is in its batch.

Vectorised kernels round differently in the rows that are left over from their blocks, and an LSTM with
chaotic weights grows that into another gradient altogether. Adding one record could then move the other
records' terms of the clipped sum, by more than the clip.
"""

import math

import torch

from fedmeta.models.task import Batch

_ROWS_PER_BLOCK = 8


def records_per_block(slots: int) -> int:
    """The fewest records whose slots leave no rows over."""
    return _ROWS_PER_BLOCK // math.gcd(_ROWS_PER_BLOCK, slots)


def padded_to_blocks(batch: Batch) -> Batch:
    """The batch, followed by blank records up to the end of its last block."""
    missing = -batch.size % records_per_block(batch.present.shape[1])
    if not missing:
        return batch
    return Batch(*(torch.cat([part, part.new_zeros(missing, *part.shape[1:])]) for part in batch))
