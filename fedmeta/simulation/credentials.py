"""What secure aggregation assumes and a simulation supplies: a true list of keys, and a draw for each round's graph."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from flwr.app import Context

from fedmeta.masking.identity import Credentials, Identity
from fedmeta.privacy.randomness import KeySource

_CACHED_IDENTITIES = 16_384


@dataclass(frozen=True)
class SimulatedCredentials:
    """Every worker derives the same from one secret, which lasts for the run."""

    secret: bytes

    @classmethod
    def drawn(cls, keys: KeySource) -> Self:
        keys.stream("credentials").fill(secret := np.empty(32, np.uint8))
        return cls(secret.tobytes())

    def __call__(self, context: Context, round_: int) -> Credentials:
        name = str(context.node_config["client"])
        return Credentials(name, _identity(self.secret, name), _publics(self.secret), self.draw(round_))

    def draw(self, round_: int) -> bytes:
        return _derived(self.secret, f"draw/{round_}")


@lru_cache(maxsize=_CACHED_IDENTITIES)
def _identity(secret: bytes, name: str) -> Identity:
    return Identity(_derived(secret, f"identity/{name}"))


@lru_cache(maxsize=1)
def _publics(secret: bytes) -> Callable[[str], bytes]:
    """Every client asks for its whole cohort."""
    return lru_cache(maxsize=_CACHED_IDENTITIES)(lambda name: _identity(secret, name).public)


def _derived(secret: bytes, purpose: str) -> bytes:
    return hashlib.blake2s(purpose.encode(), key=secret).digest()
