"""An invented language: a lexicon, and a grammar that a model can learn."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

LEXICON_SIZE = 3000
FREE = -1
"""Marks a place in a row that the grammar fills."""

_START = LEXICON_SIZE
_CLASSES = 24
# Repeats are weights: a word's first favourite follows it six times as often as its third.
_FAVOURITES = [0, 0, 0, 0, 0, 0, 1, 1, 1, 2]
_NEXT_CLASSES = [0, 0, 0, 0, 1, 1, 1, 2, 2, 3]
_HIGHEST_SHARE_FROM_FAVOURITES = 0.75
_SHARE_FROM_TWO_BACK = 0.12
_COMMON_WORDS = 20

Words = NDArray[np.int64]


class Language:
    """Words are numbered from common to rare, with Zipf weights, and dealt into classes in turn.

    A word is a favourite of the word before it, or the partner of the word two back, or else any word
    of one of the few classes that may follow the class of the word before it.
    """

    def __init__(self, seed: int, consonants: str) -> None:
        random = np.random.default_rng(seed)
        self.lexicon = _invent_words(random, consonants)

        weights = (1 / np.arange(2, LEXICON_SIZE + 2)).reshape(-1, _CLASSES).T
        class_weights = weights.sum(axis=1)
        # Class c owns the stretch from c to c + 1, so that one search draws from many classes.
        self._cumulative = np.cumsum(weights / class_weights[:, None])
        self._words_by_class = np.arange(LEXICON_SIZE).reshape(-1, _CLASSES).T.ravel()

        # The permutation keeps every class in use. The other choices keep common classes common.
        shares = class_weights / class_weights.sum()
        next_classes = np.column_stack([random.permutation(_CLASSES), random.choice(_CLASSES, (_CLASSES, 3), p=shares)])
        classes = np.arange(LEXICON_SIZE + 1) % _CLASSES
        self._next_classes = next_classes[classes][:, _NEXT_CLASSES]
        favourites = self._draw(next_classes[classes, :3], random.random((LEXICON_SIZE + 1, 3)))
        self._favourites = favourites[:, _FAVOURITES]
        # As in real text, the commonest words say least about the next, so a little data teaches little.
        ranks = np.arange(LEXICON_SIZE + 1)
        self._favourite_shares = _HIGHEST_SHARE_FROM_FAVOURITES * ranks / (ranks + _COMMON_WORDS)
        self._partners = self._draw(next_classes[next_classes[classes, 0], 0], random.random(len(classes)))

    def complete(self, rows: Words, random: np.random.Generator) -> Words:
        """Fill the `FREE` places of `rows`, from left to right and in all rows at once."""
        words = np.vstack([np.full((2, len(rows)), _START), rows.T])
        shape = rows.T.shape
        rule, quantile = random.random((2, *shape))
        choice = random.integers(len(_FAVOURITES), size=shape)
        is_free = rows.T == FREE
        is_partner = rule > 1 - _SHARE_FROM_TWO_BACK
        for place in range(shape[0]):
            two_back, previous = words[place], words[place + 1]
            word = self._draw(self._next_classes[previous, choice[place]], quantile[place])
            is_favourite = rule[place] < self._favourite_shares[previous]
            np.copyto(word, self._favourites[previous, choice[place]], where=is_favourite)
            np.copyto(word, self._partners[two_back], where=is_partner[place])
            np.copyto(words[place + 2], word, where=is_free[place])
        return words[2:].T

    def _draw(self, classes: Words, quantiles: NDArray[np.float64]) -> Words:
        return self._words_by_class[self._cumulative[:-1].searchsorted(classes + quantiles)]


def _invent_words(random: np.random.Generator, consonants: str) -> list[str]:
    """Distinct pronounceable words, of which the commonest are the shortest."""
    syllables = ["".join(letters) for letters in product(consonants, "aeiou")]
    words: dict[str, None] = {}
    while len(words) < LEXICON_SIZE:
        length = 1 if len(words) < 30 else 2 if len(words) < 1000 else 3
        words["".join(syllables[index] for index in random.integers(len(syllables), size=length))] = None
    return list(words)
