"""Shamir's secret sharing. Secrets and shares are numbers below a prime, in 32 little-endian bytes."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

PRIME = 2**255 - 19
SHARE_BYTES = 32


def new_secret() -> bytes:
    return _to_bytes(secrets.randbelow(PRIME))


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """Any `threshold` of the shares give the secret. Fewer say nothing about it."""
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)] + [int.from_bytes(secret, "little")]
    shares = []
    for point in range(1, count + 1):
        value = 0
        for coefficient in coefficients:  # The points are small, so one reduction at the end is quickest.
            value = value * point + coefficient
        shares.append(_to_bytes(value))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from shares keyed by their positions in the list that `split` gave."""
    weights = _lagrange_weights(tuple(position + 1 for position in shares))
    values = (int.from_bytes(share, "little") for share in shares.values())
    return _to_bytes(sum(weight * value for weight, value in zip(weights, values, strict=True)))


@lru_cache(maxsize=256)
def _lagrange_weights(points: tuple[int, ...]) -> list[int]:
    denominators = [point * math.prod([other - point for other in points if other != point]) for point in points]
    common = math.lcm(*denominators)  # One modular inverse then serves all the weights.
    scale = math.prod(points) * pow(common, -1, PRIME) % PRIME
    return [common // denominator * scale % PRIME for denominator in denominators]


def _to_bytes(value: int) -> bytes:
    return (value % PRIME).to_bytes(SHARE_BYTES, "little")
