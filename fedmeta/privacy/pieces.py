"""Which words of a stream noise which values. Only their number matters, so a seed gives all paths the same ones."""

import math
from typing import NamedTuple, Self

KEY_WORDS = 8
# The bits and values of one piece stay in cache between the cipher and the kernel.
_MOST_PAIRS = 32_768
# About five times as many as float32 leaves in doubt.
_PAIRS_PER_SPARE = 128


class Pieces(NamedTuple):
    """A piece's words are its radii, its angles, spare pairs of finer bits, and a key for any further ones.

    Its radius and angle `i` noise value `i` of each of its halves. The last piece may have fewer values.
    """

    number: int
    pairs: int
    words: int

    @classmethod
    def of(cls, values: int) -> Self:
        all_pairs = (values + 1) // 2
        pairs = math.ceil(all_pairs / math.ceil(all_pairs / _MOST_PAIRS))
        return cls(math.ceil(all_pairs / pairs), pairs, 2 * pairs + 2 * (pairs // _PAIRS_PER_SPARE + 4) + KEY_WORDS)
