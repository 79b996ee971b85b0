"""A pretrained model's next whole words: the guesses that `tasks/next_word/whole_words.py` scores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmeta.data.text.splitting import fold, spans_of_words
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.tasks.next_word.pretrained import PretrainedTask

MOST_PIECES = 12
"""Of one word. A model may repeat a piece for ever."""
# Some first pieces end as a word that is listed already, or as bytes that are no character.
_TRIES_PER_GUESS = 4


class Guess(NamedTuple):
    word: str
    chance: float
    """The product of its pieces' chances."""
    joins: bool


class WordGuesser:
    """For one model, after one text."""

    def __init__(self, task: PretrainedTask, model: nn.Module, text: str, ids: list[int]) -> None:
        self._model, self._text, self._window = model, text, task.window
        self._spellings, self._vocabulary, self._ids = task.spellings, task.words, ids[-task.window - 1 :]
        self.first_logits = self._logits_after([])

    def guesses(self, count: int) -> Iterator[Guess]:
        """In the order of their first pieces, as accuracy ranks them."""
        seen = set[str]()
        for first in self._spellings.first_pieces(self.first_logits, self._text, _TRIES_PER_GUESS * count):
            if (guess := self._completed(first)) and fold(guess.word) not in seen:
                seen.add(fold(guess.word))
                yield guess
                if len(seen) == count:
                    return

    def _completed(self, first: int) -> Guess | None:
        pieces, chance = [first], float(self.first_logits.softmax(0)[first])
        while len(pieces) < MOST_PIECES:
            logits, (written, is_whole) = self._logits_after(pieces), self._written(pieces)
            token = int(logits[: self._vocabulary.size].argmax())
            # A letter stands in for a character that is still in parts.
            if not self._spellings.goes_on(written if is_whole else f"{written}a", token):
                break
            pieces, chance = [*pieces, token], chance * float(logits.softmax(0)[token])
        written, is_whole = self._written(pieces)
        if not is_whole or "\N{REPLACEMENT CHARACTER}" in written or not (spans := spans_of_words(written)):
            return None
        start, stop = spans[0]
        return Guess(written[start:stop], chance, joins=bool(self._text) and start == 0)

    def _written(self, pieces: list[int]) -> tuple[str, bool]:
        """What they add to the text, and whether their last character is complete."""
        added = self._vocabulary.spelled_out(self._ids + pieces)[len(self._ids) :]
        return "".join(added), bool(added[-1])

    @torch.no_grad()
    def _logits_after(self, pieces: list[int]) -> Tensor:
        tokens = [self._vocabulary.start_id, *self._ids, *pieces][-self._window - 1 :]
        logits: Tensor = self._model(torch.tensor([tokens]))
        return logits[0, -1].clone()


def count_words(windows: NDArray[Any], vocabulary: Vocabulary) -> tuple[int, int]:
    """All their whole words, and those that the tokenizer can spell."""
    is_read = windows >= 0
    is_read[:, 0] = windows[:, 0] == vocabulary.start_id  # Any other first token ends the window before.
    tokens = windows[is_read]
    written = np.array(vocabulary.spelled_out(tokens.tolist()), object)
    is_unknown = tokens == vocabulary.unknown_id
    written[is_unknown | (tokens == vocabulary.start_id)] = " "
    known = len(spans_of_words("".join(written)))
    return known + int(is_unknown.sum()), known
