"""Splits a roster into public, training, validation and test clients."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Groups(NamedTuple):
    public: tuple[str, ...]
    training: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


def split_roster(roster: Sequence[str], *, public: float, validation: float, test: float) -> Groups:
    """Place each client in [0, 1) by its id alone, and cut that line into test, validation, training, public.

    Test and public lie at opposite ends, so that neither moves when another fraction changes.
    """
    hashes = b"".join([hashlib.sha256(client.encode()).digest()[:8] for client in roster])
    positions = (np.frombuffer(hashes, dtype=">u8") >> 11) / 2**53
    order = np.argsort(positions)
    clients = tuple(np.array(roster, dtype=object)[order])
    held_out = test + validation
    test_end, validation_end, training_end = np.searchsorted(
        positions[order], [test, held_out, max(held_out, 1 - public)]
    )
    return Groups(
        public=clients[training_end:],
        training=clients[validation_end:training_end],
        validation=clients[test_end:validation_end],
        test=clients[:test_end],
    )
