"""Loads the federation that a `[data]` table describes."""

from dataclasses import astuple, replace
from functools import lru_cache

from fedmeta.data.cache import cached_store
from fedmeta.data.convex import convex_problems
from fedmeta.data.digest import digest
from fedmeta.data.encoding import build_vocabulary
from fedmeta.data.federation import Federation
from fedmeta.data.generated import GeneratedCorpus
from fedmeta.data.groups import form_groups
from fedmeta.data.layout import Layout
from fedmeta.data.public import load_public
from fedmeta.data.rows import SourceRows
from fedmeta.data.settings import CONVEX_SOURCES, GENERATED_SOURCES, PUBLIC_CHOICES, DataSettings, is_built_in
from fedmeta.data.shakespeare import ShakespeareRows
from fedmeta.data.sources import Source, find_source
from fedmeta.data.table import Rows, Table
from fedmeta.data.vocabulary import START, UNKNOWN, Vocabulary
from fedmeta.data.windows import tokenize
from fedmeta.errors import InputError

SHAKESPEARE_PUBLIC_FRACTION = 0.1
SAY_WHAT_IS_PUBLIC = (
    "Say what is public: data.tokenizer (a ready tokenizer.json), data.public (a public corpus) or "
    "data.public_fraction (a share of the clients, who get no guarantee)"
)


def load_federation(settings: DataSettings, *, protected: bool, hold_out_clients: bool = True) -> Federation:
    """When `protected`, the vocabulary depends on no training, validation or test client's text.

    Without `hold_out_clients`, the validation and test clients train too.
    """
    if settings.source in CONVEX_SOURCES:
        return _load_convex(settings, hold_out_clients)
    if settings.source in GENERATED_SOURCES:
        reads_files = settings.tokenizer is not None or settings.public is not None
        return (_load_generated if reads_files else _load_generated_again)(settings, hold_out_clients)
    if settings.source == "shakespeare":
        if not _names_public_text(settings):
            settings = settings.model_copy(update={"public_fraction": SHAKESPEARE_PUBLIC_FRACTION})
        return _load_rows(ShakespeareRows(), None, settings, hold_out_clients)
    source = find_source(settings.source, "data.source")
    if protected and lacks_public_text(settings):
        raise InputError(f"a vocabulary built from {source.name} would reveal its private words. {SAY_WHAT_IS_PUBLIC}")
    return _load_rows(SourceRows(source, _layout_of(settings)), source, settings, hold_out_clients)


def lacks_public_text(settings: DataSettings) -> bool:
    return not is_built_in(settings.source) and not _names_public_text(settings)


def _layout_of(settings: DataSettings) -> Layout:
    return Layout(
        text=settings.text_column,
        client=settings.client_column,
        record=settings.record_column,
        time=settings.time_column,
        quotes=settings.quotes,
        sliding_windows=settings.sliding_windows,
    )


def public_corpus_sizes(settings: DataSettings, federation: Federation) -> list[int]:
    """The sizes of the clients in `data.public` that would be on a roster. Empty if it names no clients."""
    if settings.public is None or (vocabulary := federation.vocabulary) is None:
        return []
    source = find_source(settings.public, "data.public")
    if source.is_text and source.is_one_file:
        return []
    rows = SourceRows(source, replace(_layout_of(settings), time=None))
    try:
        store = cached_store(rows, lambda _: vocabulary, vocabulary.to_json(), window=settings.window)
    except InputError:  # It was read without fault as plain text, so it only lacks usable ids.
        return []
    return list(map(store.size, store.roster(settings.min_records)))


def _load_convex(settings: DataSettings, hold_out_clients: bool) -> Federation:
    problems = convex_problems(settings)
    groups = form_groups(problems, settings, hold_out_clients)
    return Federation(
        name=problems.name,
        generated=True,
        record_unit=problems.record_unit,
        vocabulary=None,
        **groups._asdict(),
        public_text=None,
        fingerprint=digest(problems.fingerprint(), groups),
        warnings=(),
        store=problems,
        optimum=problems.optimum,
        left_off=problems.clients.clients - sum(map(len, groups)),
    )


def _load_generated(settings: DataSettings, hold_out_clients: bool) -> Federation:
    vocabulary, public_text, public_fingerprint = load_public(settings, None)
    corpus = GeneratedCorpus(settings)
    groups = form_groups(corpus, settings, hold_out_clients)
    if groups.public or vocabulary is None:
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
        warnings=(),
        store=corpus.store(vocabulary, settings.window),
        left_off=corpus.clients - sum(map(len, groups)),
    )


# Spelling and tokenising the public text takes a third of a second, which is most of a small run.
_load_generated_again = lru_cache(maxsize=2)(_load_generated)


def _load_rows(rows: Rows, source: Source | None, settings: DataSettings, hold_out_clients: bool) -> Federation:
    given, public_text, public_fingerprint = load_public(settings, source)

    def choose_vocabulary(table: Table) -> Vocabulary:
        groups = form_groups(table, settings, hold_out_clients)
        if given is not None:
            return given
        # Only an unprotected run gets here without public clients.
        built = build_vocabulary(table.texts(groups.public or groups.training), settings.vocabulary)
        if not groups.public and built.size == len((UNKNOWN, START)):
            raise InputError(f"the training clients of {rows.name} hold no word; check data.text_column")
        return built

    split = settings.min_records, settings.public_fraction, settings.validation_fraction, settings.test_fraction
    recipe = given.to_json() if given else (settings.vocabulary, split, hold_out_clients)
    store = cached_store(rows, choose_vocabulary, recipe, window=settings.window)
    groups = form_groups(store, settings, hold_out_clients)
    if groups.public:
        public_text = store.records_of(groups.public)
        if not len(public_text.windows):
            raise InputError(
                f"data.public_fraction is {settings.public_fraction:g}, and the clients that it catches "
                "hold no word; raise it, or check data.text_column"
            )
    content = rows.fingerprint(), astuple(rows.layout), store.record_unit, public_fingerprint
    return Federation(
        name=rows.name,
        generated=False,
        record_unit=store.record_unit,
        vocabulary=store.vocabulary,
        **groups._asdict(),
        public_text=public_text,
        fingerprint=digest(content, groups, store.vocabulary.to_json(), settings.window),
        warnings=(*(source.warnings() if source else ()), *store.warnings),
        store=store,
        left_off=len(store.roster(0)) - sum(map(len, groups)),
    )


def _names_public_text(settings: DataSettings) -> bool:
    return any(getattr(settings, key) is not None for key in PUBLIC_CHOICES)
