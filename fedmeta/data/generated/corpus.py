"""Generated federations. A client's text is made on demand, from `data.seed` and its id alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmeta.data.digest import digest
from fedmeta.data.generated.language import FREE, Language, Words
from fedmeta.data.generated.roster import GeneratedRoster
from fedmeta.data.records import Records, offsets_of
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, cut_windows, tokenize


@dataclass(frozen=True)
class Profile:
    """What sets one generated source apart. Ranges include both ends."""

    client_noun: str
    record_unit: str
    clients: int
    median_records: int
    rows_per_record: tuple[int, int]
    words_per_row: tuple[int, int]
    condition_share: float
    """The share of words that come from the condition which a record's rows have in common."""
    language_seed: int
    consonants: str


PROFILES = {
    "phones": Profile(
        client_noun="phone",
        record_unit="one message",
        clients=2000,
        median_records=64,
        rows_per_record=(1, 1),
        words_per_row=(4, 14),
        condition_share=0.0,
        language_seed=1,
        consonants="bdfgjklmnpwyz",
    ),
    "hospitals": Profile(
        client_noun="hospital",
        record_unit="one patient, with all their notes",
        clients=1000,
        median_records=80,
        rows_per_record=(1, 6),
        words_per_row=(10, 25),
        condition_share=0.08,
        language_seed=2,
        consonants="chlmnprstvx",
    ),
}

_PUBLIC_WORDS = 80_000
_PUBLIC_CLIENTS = 160
_RECORDS_AT_ONCE = 4096

# A client's own words are too rare to predict without its data, and common enough for a vocabulary.
_STYLE_WORDS = (50, 700)
_TOPIC_WORDS = 4
_TOPIC_SHARE = 0.06
_PHRASES = 2
_PHRASE_LENGTH = 3
_PHRASE_SHARE = 0.08
_CONDITIONS = np.arange(100, 340).reshape(-1, 4)

_language = cache(Language)


class _Rows(NamedTuple):
    words: Words
    lengths: NDArray[np.int64]
    rows_per_record: NDArray[np.int64]


class GeneratedCorpus:
    def __init__(self, settings: DataSettings) -> None:
        self._profile = profile = PROFILES[settings.source]
        self._clients = GeneratedRoster.of(
            settings, profile.client_noun, default_clients=profile.clients, median_records=profile.median_records
        )
        self.clients = self._clients.clients
        self.language = _language(profile.language_seed, profile.consonants)
        self.name = f"generated {settings.source}"
        self.record_unit = self._profile.record_unit

    def roster(self, min_records: int) -> list[str]:
        return self._clients.with_at_least(min_records)

    def size(self, client: str) -> int:
        return self._clients.size(client)

    def texts(self, clients: Sequence[str]) -> Texts:
        return self._spell({client: self.size(client) for client in clients})

    def public_texts(self) -> Texts:
        """Text in the same language from many small clients that are not on the roster."""
        words_per_record = sum(self._profile.rows_per_record) * sum(self._profile.words_per_row) / 4
        size = round(_PUBLIC_WORDS / _PUBLIC_CLIENTS / words_per_record)
        return self._spell({f"public-{index}": size for index in range(_PUBLIC_CLIENTS)})

    def store(self, vocabulary: Vocabulary, window: int) -> "GeneratedStore":
        return GeneratedStore(self, vocabulary, window, _token_table(self.language.lexicon, vocabulary))

    def fingerprint(self) -> str:
        # A sample of text shows a change in the generator, or in NumPy's random streams.
        return digest(self.name, self._clients.seed, self._clients.records, self._spell({"sample": 64}))

    def generate(self, client: str, size: int) -> Iterator[_Rows]:
        """A client's records as numbers in the lexicon, a block at a time to bound the memory."""
        random = np.random.default_rng(self._clients.entropy(client))
        topics = random.integers(*_STYLE_WORDS, size=_TOPIC_WORDS)
        phrases = random.integers(*_STYLE_WORDS, size=(_PHRASES, _PHRASE_LENGTH))
        for done in range(0, size, _RECORDS_AT_ONCE):
            yield self._generate_block(random, min(_RECORDS_AT_ONCE, size - done), topics, phrases)

    def _generate_block(self, random: np.random.Generator, size: int, topics: Words, phrases: Words) -> _Rows:
        profile = self._profile
        rows_per_record = random.integers(*profile.rows_per_record, size=size, endpoint=True)
        lengths = random.integers(*profile.words_per_row, size=rows_per_record.sum(), endpoint=True)
        words = np.full((len(lengths), profile.words_per_row[1]), FREE)

        kind = random.random(words.shape)
        is_topic = kind < _TOPIC_SHARE
        words[is_topic] = topics[_favour_first(random, len(topics), int(is_topic.sum()))]
        if profile.condition_share:
            conditions = np.repeat(random.integers(len(_CONDITIONS), size=size), rows_per_record)
            rows, places = np.nonzero(kind > 1 - profile.condition_share)
            words[rows, places] = _CONDITIONS[conditions[rows], _favour_first(random, _CONDITIONS.shape[1], len(rows))]
        rows = np.flatnonzero(random.random(len(lengths)) < lengths * _PHRASE_SHARE / _PHRASE_LENGTH)
        places = random.integers(lengths[rows] - _PHRASE_LENGTH + 1)[:, None] + np.arange(_PHRASE_LENGTH)
        words[rows[:, None], places] = phrases[_favour_first(random, len(phrases), len(rows))]

        words = self.language.complete(words, random)
        return _Rows(words[np.arange(words.shape[1]) < lengths[:, None]], lengths, rows_per_record)

    def _spell(self, sizes: dict[str, int]) -> Texts:
        texts = Texts([], [])
        for client, size in sizes.items():
            for block in self.generate(client, size):
                words = [self.language.lexicon[word] for word in block.words.tolist()]
                offsets = offsets_of(block.lengths).tolist()
                texts.rows.extend(" ".join(words[start:stop]) for start, stop in pairwise(offsets))
                texts.rows_per_record.extend(block.rows_per_record.tolist())
        return texts


@dataclass(frozen=True, eq=False)
class GeneratedStore:
    corpus: GeneratedCorpus
    vocabulary: Vocabulary
    window: int
    token_table: NDArray[np.int32] | None

    def records(self, client: str) -> Records:
        return _records(self, client)

    def size(self, client: str) -> int:
        return self.corpus.size(client)


@lru_cache(maxsize=16)  # a few large sites train in every round
def _records(store: GeneratedStore, client: str) -> Records:
    if store.token_table is None:
        return tokenize(store.corpus.texts([client]), store.vocabulary, store.window)
    return Records.concatenate(
        [
            cut_windows(
                store.token_table[block.words],
                block.lengths,
                block.rows_per_record,
                window=store.window,
                start_id=store.vocabulary.start_id,
            )
            for block in store.corpus.generate(client, store.size(client))
        ]
    )


def _token_table(lexicon: list[str], vocabulary: Vocabulary) -> NDArray[np.int32] | None:
    """Each word's token, or None if the tokenizer splits words or reads them differently within a row."""
    *alone, together = vocabulary.encode([*lexicon, " ".join(lexicon)])
    return np.array(together, dtype=np.int32) if alone == [[token] for token in together] else None


def _favour_first(random: np.random.Generator, options: int, draws: int) -> Words:
    return (random.random(draws) ** 2 * options).astype(np.int64)
