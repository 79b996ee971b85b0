"""Loads the federation that a `[data]` table describes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from fedmeta.data.digest import digest
from fedmeta.data.federation.cache import cached_store
from fedmeta.data.federation.groups import form_generated_groups
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.public import load_public
from fedmeta.data.federation.row_loader import RowLoader, layout_of
from fedmeta.data.federation.shakespeare import ShakespeareRows
from fedmeta.data.generated.corpus import GeneratedCorpus
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source
from fedmeta.data.settings import GENERATED_SOURCES, PUBLIC_CHOICES, DataSettings, is_built_in
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import tokenize
from fedmeta.errors import InputError

SHAKESPEARE_PUBLIC_FRACTION = 0.1
SAY_WHAT_IS_PUBLIC = (
    "Say what is public: data.tokenizer (a ready tokenizer.json), data.public (a public corpus) or "
    "data.public_clients (the ids of clients who agreed to have no guarantee). Or set data.private_vocabulary = true, "
    "which chooses the words for a part of the budget"
)


def load_federation(
    settings: DataSettings, *, protected: bool, hold_out_clients: bool = True, vocabulary: Vocabulary | None = None
) -> Federation:
    """When `protected`, the vocabulary depends on no training, validation or test client's text, and data
    that would be protected less than a guarantee says is refused.

    Without `hold_out_clients`, the validation and test clients train too. `vocabulary` is one that a run has already
    settled. Without it, a private vocabulary is only awaited: loading never draws it.
    """
    if vocabulary is not None or not (protected and settings.most_private_words):
        return _load(settings, protected, hold_out_clients, vocabulary)
    if settings.tokenizer is not None:
        Vocabulary.from_file(settings.tokenizer).require_extendable()
    no_words = Vocabulary.from_words(()) if settings.lacks_public_text else None
    return replace(_load(settings, protected, hold_out_clients, no_words), awaited_words=settings.most_private_words)


def load_labelled(
    settings: DataSettings, layout: Layout, *, protected: bool, hold_out_clients: bool, vocabulary: Vocabulary | None
) -> Federation:
    if is_built_in(settings.source):
        raise InputError(f"data.source is {settings.source!r}, which has no labels; name a file of yours")
    source = find_source(settings.source, "data.source")
    if protected and vocabulary is None and settings.lacks_public_text:
        raise InputError(
            f"a vocabulary built from {source.name} would reveal its private words. Take a pretrained encoder by "
            "model.pretrained, or say what is public: data.tokenizer, data.public or data.public_clients"
        )
    return RowLoader(
        SourceRows(source, layout), source, settings, hold_out_clients, protected, vocabulary
    ).as_labelled()


def training_texts(settings: DataSettings, *, hold_out_clients: bool) -> Iterator[tuple[str, list[list[str]]]]:
    """Each training client of a protected run, with the rows of each of its records."""
    if settings.source not in GENERATED_SOURCES:
        return _row_loader(settings, True, hold_out_clients, None).training_texts()
    corpus = GeneratedCorpus(settings)
    clients = form_generated_groups(corpus, settings, hold_out_clients).training
    return ((client, corpus.texts([client]).by_record()) for client in clients)


def public_corpus_sizes(settings: DataSettings, federation: Federation) -> list[int]:
    """The sizes of the clients in `data.public` that would be on a roster. Empty if it names no clients."""
    if settings.public is None or (vocabulary := federation.vocabulary) is None:
        return []
    saved = settings.public_format or settings.file_format
    ids = {"client": settings.client_column, "record": settings.record_column}
    try:
        layout = Layout.saved_as(saved, **ids, sliding_windows=settings.sliding_windows)
        rows = SourceRows(find_source(settings.public, "data.public"), layout, text_only=True)
        if rows.is_text and rows.source.is_one_file:
            return []
        store = cached_store(rows, lambda _: vocabulary, vocabulary.to_json(), window=settings.window)
    except InputError:  # It was read without fault as plain text, so it only lacks usable ids.
        return []
    return list(map(store.size, store.roster(settings.min_records)))


def _load(settings: DataSettings, protected: bool, hold_out_clients: bool, given: Vocabulary | None) -> Federation:
    if settings.source not in GENERATED_SOURCES:
        return _row_loader(settings, protected, hold_out_clients, given).as_text()
    if given or any(isinstance(getattr(settings, key), str) for key in PUBLIC_CHOICES):
        return _load_generated(settings, hold_out_clients, given)
    return _load_generated_again(settings, hold_out_clients)


def _row_loader(settings: DataSettings, protected: bool, hold_out_clients: bool, given: Vocabulary | None) -> RowLoader:
    if settings.source == "shakespeare":
        if not settings.names_public_text:
            settings = settings.model_copy(update={"public_fraction": SHAKESPEARE_PUBLIC_FRACTION})
        return RowLoader(ShakespeareRows(), None, settings, hold_out_clients, protected, given)
    source = find_source(settings.source, "data.source")
    if protected and given is None and settings.lacks_public_text and not settings.most_private_words:
        raise InputError(f"a vocabulary built from {source.name} would reveal its private words. {SAY_WHAT_IS_PUBLIC}")
    return RowLoader(SourceRows(source, layout_of(settings)), source, settings, hold_out_clients, protected, given)


def _load_generated(settings: DataSettings, hold_out_clients: bool, given: Vocabulary | None = None) -> Federation:
    vocabulary, public_text, public_fingerprint, _ = load_public(settings, None, given)
    corpus = GeneratedCorpus(settings)
    groups = form_generated_groups(corpus, settings, hold_out_clients)
    if groups.public or vocabulary is None or not (settings.tokenizer or settings.public):
        texts = corpus.texts(groups.public) if groups.public else corpus.public_texts()
        vocabulary = vocabulary or Vocabulary.build(texts.rows, settings.vocabulary)
        public_text = tokenize(texts, vocabulary, settings.window)
    return Federation(
        name=corpus.name,
        generated=True,
        record_unit=corpus.record_unit,
        vocabulary=vocabulary,
        **groups._asdict(),
        public_text=public_text,
        fingerprint=digest(corpus.fingerprint(), groups, public_fingerprint, vocabulary.to_json(), settings.window),
        store=corpus.store(vocabulary, settings.window),
        left_off=corpus.clients - sum(map(len, groups)),
    )


# Spelling and tokenising the public text takes a third of a second, which is most of a small run.
_load_generated_again = lru_cache(maxsize=2)(_load_generated)
