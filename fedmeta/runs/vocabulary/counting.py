"""Chooses a private vocabulary's words from the records that train."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from fedmeta.data.federation.loading import training_texts
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.word_lists import NewWords, merge_lists
from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.privacy.randomness import KeySource
from fedmeta.privacy.set_union import Holdings
from fedmeta.privacy.vocabulary import VocabularyNoise
from fedmeta.scenario.schema import Scenario

ClientTexts = tuple[str, Sequence[Sequence[str]]]
"""A client, and the rows of each of its records."""


def choose_words(
    clients: Iterable[ClientTexts], public: Vocabulary, noise: VocabularyNoise, keys: KeySource, least_clients: int
) -> list[str]:
    """All that pass and that `public` lacks, the likeliest to be common first. Each call spends the budget."""
    new, mechanism = NewWords(public), noise.mechanism

    def units(records: Sequence[Sequence[str]]) -> Iterable[list[str]]:
        return map(new.of, records) if noise.unit == "record" else [new.of(chain.from_iterable(records))]

    if noise.counting == "pooled":
        holdings = Holdings.of(units(records) for _, records in clients)
        return mechanism.choose(holdings, keys.stream("vocabulary"), without_largest_client=least_clients > 1)
    lists = (
        mechanism.choose(Holdings.of([units(records)]), keys.stream("vocabulary", client), without_largest_client=False)
        for client, records in clients
    )
    return merge_lists(lists, least_clients)


def counted_texts(scenario: Scenario, holdout: Holdout) -> Iterator[ClientTexts]:
    """Those that train, and no other: a held-out record is outside the guarantee, or must not shape the model."""
    federation, roster = holdout.federation, set(holdout.federation.training)
    for client, records in training_texts(scenario.data, hold_out_clients=scenario.evaluation.holdout == "clients"):
        if client not in roster or len(records) != federation.size(client):
            raise InputError(f"{federation.name} has changed while it was read")
        yield client, records[holdout.training_span(federation.records(client))]
