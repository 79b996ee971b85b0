"""Scores a model of pieces of words by whole words, the very ones that the LSTM is scored on.

A guess is one of the likeliest pieces that can begin a word, continued by the likeliest token for as long as that goes
on with the word. Case does not count, and punctuation is read but never guessed.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fedmeta.data.text.splitting import fold, spans_of_words
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.tasks.task import Counts

# Enough to hold three spellings, though each may come in several cases, with and without a space.
_CANDIDATES = 16
_BROKEN_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Spellings:
    """What each token of a vocabulary does to a word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, pieces = vocabulary, vocabulary.pieces()
        # Parts of characters all look alike, so each stands for itself.
        self._folded = [
            token if _BROKEN_CHARACTER in piece else fold(piece).strip() for token, piece in enumerate(pieces)
        ]
        self._pieces = pieces
        self._begins = torch.tensor([_is_in_a_word(piece.lstrip()[:1]) for piece in pieces])
        self._begins_apart = self._begins & torch.tensor([piece[:1].isspace() for piece in pieces])

    def first_pieces(self, logits: Tensor, before: str, count: int) -> list[int]:
        """The likeliest tokens that begin a word after this text, no two of which are spelled alike."""
        allowed = self._begins_apart if _runs_on(before[-1:], "a") else self._begins
        candidates = logits[: len(allowed)].where(allowed, -torch.inf).topk(min(_CANDIDATES * count // 3, len(allowed)))
        by_spelling: dict[str | int, int] = {}
        for token in candidates.indices[candidates.values > -torch.inf].tolist():
            by_spelling.setdefault(self._folded[token], token)
        return list(by_spelling.values())[:count]

    def are_alike(self, one: int, other: int) -> bool:
        return self._folded[one] == self._folded[other]

    def goes_on(self, word: str, token: int) -> bool:
        """Whether the token makes this word a longer one."""
        return _runs_on(word, self._pieces[token])


class _Step(NamedTuple):
    token: int
    rank: int
    """Among the first pieces of words, from 0. 3 for any later place."""
    expected: int
    """The likeliest token in its place."""
    expected_next: int


class WordTally:
    """Takes a client's windows in order."""

    def __init__(self, spellings: Spellings) -> None:
        self._spellings, self._counts = spellings, Counter[str]()
        self._loss, self._row = 0.0, list[_Step]()

    def add(self, tokens: Tensor, logits: Tensor) -> None:
        """`logits` has a row for each token, the last one too."""
        spellings, vocabulary, ids = self._spellings, self._spellings.vocabulary, tokens.tolist()
        if ids[0] == vocabulary.start_id:
            self._close_row()
        is_known = tokens[1:] != (-1 if vocabulary.unknown_id is None else vocabulary.unknown_id)
        self._loss += float(functional.cross_entropy(logits[:-1], tokens[1:], reduction="none")[is_known].sum())
        self._counts["known_words"] += int(is_known.sum())
        likeliest = logits[:, : vocabulary.size].argmax(1).tolist()
        earlier = [step.token for step in self._row]
        written = vocabulary.spelled_out(earlier + ids[1:])
        for place, token in enumerate(ids[1:]):
            guesses = spellings.first_pieces(logits[place], "".join(written[: len(earlier) + place]), 3)
            rank = next((i for i, guess in enumerate(guesses) if spellings.are_alike(guess, token)), 3)
            self._row.append(_Step(token, rank, likeliest[place], likeliest[place + 1]))

    def counts(self) -> Counts:
        """`known_words` are tokens here, since the loss is by the token."""
        self._close_row()
        names = ("words", "known_words", "first_guesses", "first_three_guesses")
        return {**{name: self._counts[name] for name in names}, "loss": self._loss}

    def _close_row(self) -> None:
        spellings, steps, self._row = self._spellings, self._row, []
        written = spellings.vocabulary.spelled_out([step.token for step in steps])
        text, ends = "".join(written), list(accumulate(map(len, written)))
        for start, stop in spans_of_words(text):
            first, last = bisect_right(ends, start), bisect_left(ends, stop)
            while first and not written[first - 1]:  # The first bytes of its first character.
                first -= 1
            if first and written[first - 1] == " " and not written[first].startswith(" "):
                first -= 1  # A space on its own would tell much about the word, so it is the first piece.
            is_completed = all(spellings.are_alike(step.expected, step.token) for step in steps[first + 1 : last + 1])
            is_whole = is_completed and not spellings.goes_on(text[start:stop], steps[last].expected_next)
            self._counts["words"] += 1
            self._counts["first_guesses"] += is_whole and steps[first].rank == 0
            self._counts["first_three_guesses"] += is_whole and steps[first].rank < 3


def _is_in_a_word(character: str) -> bool:
    return character.isalnum() or character == _BROKEN_CHARACTER


def _runs_on(word: str, piece: str) -> bool:
    piece = piece.replace(_BROKEN_CHARACTER, "a")
    return any(start < len(word) < stop for start, stop in spans_of_words(word + piece))
