"""Refuses a model that would get its process killed."""

import os
from contextlib import suppress
from pathlib import Path

from fedmeta.errors import InputError

# While it loads: the weights as they were read, and as they are laid out for the products.
_BYTES_PER_BASE_WEIGHT = 8
# The weights, gradients, an update, Adam's moments and their copies in messages.
_BYTES_PER_TRAINED_WEIGHT = 40


def memory_to_tune(base_weights: int, trained_weights: int) -> int:
    """In one process."""
    return base_weights * _BYTES_PER_BASE_WEIGHT + trained_weights * _BYTES_PER_TRAINED_WEIGHT


def machine_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Only a container has a number there.
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


def require_memory(needed: int, what: str, advice: str) -> None:
    if needed > (limit := machine_memory()):
        raise InputError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, and this machine has {limit / 2**30:,.1f}; "
            f"{advice}"
        )
