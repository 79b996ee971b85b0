"""Messages: a header that names the stage and the round, then fields whose sizes both sides already know."""

import hashlib
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fedmeta.errors import FedmetaError

Clients = NDArray[np.bool_]
"""A part of the cohort: one flag for each client, in the order of their names."""

KEY_BYTES = 32
HEADER_BYTES = 9


class ProtocolError(FedmetaError):
    """A message of secure aggregation was refused."""


class Stage(IntEnum):
    KEYS = 1
    TRAINING = 2
    CONFIRM = 3
    REVEAL = 4
    OVER = 5


def digest(*fields: bytes) -> bytes:
    """SHA-256. The first field names the purpose, so that no hash can stand in for another."""
    return hashlib.sha256(join_fields(fields)).digest()


def join_fields(fields: Iterable[bytes]) -> bytes:
    return b"".join([len(field).to_bytes(4) + field for field in fields])


def header(stage: Stage, context: bytes) -> bytes:
    """It lets a mix-up be named. It is no defence: keys and signatures are bound to the whole context."""
    return bytes([stage]) + context[: HEADER_BYTES - 1]


def pack_clients(clients: Clients) -> bytes:
    return np.packbits(clients).tobytes()


class Reader:
    """Takes fields from the front of a message, and refuses one that is too short or too long."""

    def __init__(self, message: bytes, expected_header: bytes) -> None:
        if not message.startswith(expected_header):
            raise ProtocolError("the message belongs to another stage, round, cohort or tolerance")
        self._message = message
        self._offset = len(expected_header)

    def take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._message):
            raise ProtocolError("the message is too short")
        return self._message[start : self._offset]

    def field(self) -> bytes:
        return self.take(int.from_bytes(self.take(4)))

    def pieces(self, owners: Sequence[int], size: int) -> dict[int, bytes]:
        joined = self.take(len(owners) * size)
        return {owner: joined[place * size : (place + 1) * size] for place, owner in enumerate(owners)}

    def clients(self, cohort_size: int) -> Clients:
        flags = np.unpackbits(np.frombuffer(self.take((cohort_size + 7) // 8), np.uint8)).view(np.bool_)
        if flags[cohort_size:].any():
            raise ProtocolError("the message names a client outside the cohort")
        return flags[:cohort_size]

    def finish(self) -> None:
        if self._offset != len(self._message):
            raise ProtocolError("the message is too long")
