"""The words that a private vocabulary is chosen from, and the merging of clients' own choices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from fedmeta.data.text.splitting import split_words
from fedmeta.data.text.vocabulary import Vocabulary

LONGEST_WORD = 40
_REMEMBERED_PIECES = 1 << 18


def is_word(text: str) -> bool:
    """Whether a text is one token, as splitting spells it."""
    return len(text) <= LONGEST_WORD and split_words(text) == [text]


class NewWords:
    """Lists the words that a public vocabulary lacks. A list depends on its own texts alone."""

    def __init__(self, public: Vocabulary) -> None:
        self._known = set(public.words())
        self._in_piece = lru_cache(_REMEMBERED_PIECES)(self._split)

    def of(self, texts: Iterable[str]) -> list[str]:
        """Each once, the commonest first."""
        counts = Counter(word for text in texts for piece in text.split(" ") for word in self._in_piece(piece))
        return [word for word, _ in counts.most_common()]

    def _split(self, piece: str) -> list[str]:
        return [word for word in split_words(piece) if word not in self._known and is_word(word)]


def merge_lists(lists: Iterable[Sequence[str]], least_clients: int) -> list[str]:
    """The words that so many of the lists have: those that most have first, and then by their places there."""
    places: dict[str, list[int]] = defaultdict(list)
    for words in lists:
        for place, word in enumerate(dict.fromkeys(words)):
            places[word].append(place)
    agreed = (word for word, each in places.items() if len(each) >= least_clients and is_word(word))
    return sorted(agreed, key=lambda word: (-len(places[word]), sum(places[word]), word))
