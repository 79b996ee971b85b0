"""Loads the federation that a `[data]` table describes."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from fedmeta.data.checks.overlaps import PublicOverlap
from fedmeta.data.checks.refusals import record_checks, refuse_objections
from fedmeta.data.digest import digest
from fedmeta.data.federation.cache import cached_store
from fedmeta.data.federation.examples import ExampleStore, RowEncoder
from fedmeta.data.federation.groups import Groups, form_generated_groups, form_groups
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.public import Public, load_public
from fedmeta.data.federation.public_clients import PublicList
from fedmeta.data.federation.scope import (
    bound_clients_per_record,
    object_to_recurring_ids,
    object_to_unnamed_people,
    record_unit,
)
from fedmeta.data.federation.shakespeare import ShakespeareRows
from fedmeta.data.federation.store import TokenStore
from fedmeta.data.generated.corpus import GeneratedCorpus
from fedmeta.data.readers.findings import Check
from fedmeta.data.readers.ids import AlikeClients
from fedmeta.data.readers.layout import ColumnsLayout, Layout
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import Source, find_source
from fedmeta.data.readers.spool import Spool
from fedmeta.data.readers.table import Rows, Table
from fedmeta.data.settings import GENERATED_SOURCES, PUBLIC_CHOICES, DataSettings, is_built_in
from fedmeta.data.text.encoding import build_vocabulary
from fedmeta.data.text.vocabulary import START, UNKNOWN, Vocabulary
from fedmeta.data.text.windows import tokenize
from fedmeta.errors import InputError

SHAKESPEARE_PUBLIC_FRACTION = 0.1
SAY_WHAT_IS_PUBLIC = (
    "Say what is public: data.tokenizer (a ready tokenizer.json), data.public (a public corpus) or "
    "data.public_clients (the ids of clients who agreed to have no guarantee)"
)


def load_federation(settings: DataSettings, *, protected: bool, hold_out_clients: bool = True) -> Federation:
    """When `protected`, the vocabulary depends on no training, validation or test client's text, and data
    that would be protected less than a guarantee says is refused.

    Without `hold_out_clients`, the validation and test clients train too.
    """
    if settings.source in GENERATED_SOURCES:
        reads_files = any(isinstance(getattr(settings, key), str) for key in PUBLIC_CHOICES)
        return (_load_generated if reads_files else _load_generated_again)(settings, hold_out_clients)
    if settings.source == "shakespeare":
        if not _names_public_text(settings):
            settings = settings.model_copy(update={"public_fraction": SHAKESPEARE_PUBLIC_FRACTION})
        return _load_rows(ShakespeareRows(), None, settings, hold_out_clients, protected)
    source = find_source(settings.source, "data.source")
    if protected and lacks_public_text(settings):
        raise InputError(f"a vocabulary built from {source.name} would reveal its private words. {SAY_WHAT_IS_PUBLIC}")
    return _load_rows(SourceRows(source, layout_of(settings)), source, settings, hold_out_clients, protected)


def lacks_public_text(settings: DataSettings) -> bool:
    return not is_built_in(settings.source) and not _names_public_text(settings)


def load_examples(
    settings: DataSettings,
    new_encoder: Callable[[], RowEncoder],
    like: NDArray[Any],
    protected: bool,
    hold_out_clients: bool,
) -> Federation:
    """For a task that encodes each row itself. Records and groups are formed and checked as they are for text."""
    if is_built_in(settings.source):
        raise InputError(f"data.source is {settings.source!r}, and a task of your own reads a file of yours")
    source = find_source(settings.source, "data.source")
    rows, public = SourceRows(source, layout_of(settings, new_encoder().columns)), Public(None)
    with tempfile.TemporaryFile() as scratch:
        merges, checks = bool(settings.merge_alike_clients), _checks(rows, settings, public)
        table = Table(rows, Spool(scratch), merges_clients=merges, checks=checks)
        _settle_records(table, rows.layout, PublicList(settings), settings, hold_out_clients)
        store = ExampleStore(table, new_encoder, like)
    return _assembled(rows, source, store, store.fingerprint, public, settings, hold_out_clients, protected)


def layout_of(settings: DataSettings, columns: Sequence[str] = ()) -> Layout:
    """`columns` are a task's own, in place of the text."""
    layout = Layout(
        text=settings.text_column,
        client=settings.client_column,
        record=settings.record_column,
        time=settings.time_column,
        quotes=settings.quotes,
        sliding_windows=settings.sliding_windows,
    )
    return ColumnsLayout.of(layout, columns) if columns else layout


def public_corpus_sizes(settings: DataSettings, federation: Federation) -> list[int]:
    """The sizes of the clients in `data.public` that would be on a roster. Empty if it names no clients."""
    if settings.public is None or (vocabulary := federation.vocabulary) is None:
        return []
    source = find_source(settings.public, "data.public")
    if source.is_text and source.is_one_file:
        return []
    rows = SourceRows(source, replace(layout_of(settings), time=None))
    try:
        store = cached_store(rows, lambda _: vocabulary, vocabulary.to_json(), window=settings.window)
    except InputError:  # It was read without fault as plain text, so it only lacks usable ids.
        return []
    return list(map(store.size, store.roster(settings.min_records)))


def _load_generated(settings: DataSettings, hold_out_clients: bool) -> Federation:
    vocabulary, public_text, public_fingerprint, _ = load_public(settings, None)
    corpus = GeneratedCorpus(settings)
    groups = form_generated_groups(corpus, settings, hold_out_clients)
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


def _load_rows(
    rows: Rows, source: Source | None, settings: DataSettings, hold_out_clients: bool, protected: bool
) -> Federation:
    listed, public = PublicList(settings), load_public(settings, source)

    def complete(table: Table) -> Vocabulary:
        groups = _settle_records(table, rows.layout, listed, settings, hold_out_clients)
        if public.vocabulary is not None:
            return public.vocabulary
        # Only an unprotected run gets here without public clients.
        built = build_vocabulary(table.texts(groups.public or groups.training), settings.vocabulary)
        if not groups.public and built.size == len((UNKNOWN, START)):
            raise InputError(f"the training clients of {rows.name} hold no word; check data.text_column")
        return built

    split = settings.min_records, settings.public_fraction, settings.validation_fraction, settings.test_fraction
    recipe = (
        public.vocabulary.to_json() if public.vocabulary else settings.vocabulary,
        (public.fingerprint, public.rows and public.rows.file_names, listed.entries, listed.is_file),
        (settings.record_scope, settings.max_clients_per_record, settings.each_row_is_a_record),
        _blanks_come_first(settings, hold_out_clients),
        (split, hold_out_clients) if public.vocabulary is None or settings.record_scope == "federation" else None,
    )
    store = cached_store(
        rows,
        complete,
        recipe,
        window=settings.window,
        merges_clients=bool(settings.merge_alike_clients),
        checks=_checks(rows, settings, public) if isinstance(rows, SourceRows) else (),
    )
    return _assembled(rows, source, store, store.vocabulary.to_json(), public, settings, hold_out_clients, protected)


def _settle_records(
    table: Table, layout: Layout, listed: PublicList, settings: DataSettings, hold_out_clients: bool
) -> Groups:
    """Notes what makes a person more than one record, or enforces the scope that the settings give."""
    table.findings.listed_public = listed.among(table.clients_by_id())
    groups = form_groups(table, settings, hold_out_clients, table.findings.listed_public)
    if layout.record is None:
        if not settings.each_row_is_a_record:
            object_to_unnamed_people(table)
    elif settings.record_scope is None:
        object_to_recurring_ids(table, layout.record)
    elif settings.record_scope == "federation":
        bound_clients_per_record(
            table, settings, groups.public, blanks_first=_blanks_come_first(settings, hold_out_clients)
        )
    return groups


def _blanks_come_first(settings: DataSettings, hold_out_clients: bool) -> bool:
    # A client's last records may be held back, and a blank among them would push another person's into training.
    # Under a cap, neighbours differ by a blank anyway.
    return settings.record_scope == "federation" and not hold_out_clients and settings.max_records is None


def _assembled(
    rows: Rows,
    source: Source | None,
    store: TokenStore | ExampleStore,
    encoding: str,
    public: Public,
    settings: DataSettings,
    hold_out_clients: bool,
    protected: bool,
) -> Federation:
    findings = store.findings
    if protected:
        refuse_objections(findings, rows.name)
    groups = form_groups(store, settings, hold_out_clients, findings.listed_public)
    public_text = store.records_of(groups.public) if groups.public else public.text
    if public_text is not None and not len(public_text.windows):
        left = " once the people who are also at a private client are left out" if findings.blanked_records else ""
        raise InputError(
            f"the public clients of {rows.name} hold no word{left}; name others, or check data.text_column"
        )
    read = source.fingerprint(without=set(findings.copies)) if source else rows.fingerprint()
    # Stored runs resume by this fingerprint: what is read as it stands must add nothing to it.
    content = read, astuple(rows.layout), store.record_unit, public.fingerprint, *findings.changes
    objections = (f"A protected run will be refused. {objection}" for objection in findings.objections)
    return Federation(
        name=rows.name,
        generated=False,
        record_unit=record_unit(settings, store.record_unit) if source else store.record_unit,
        vocabulary=store.vocabulary,
        **groups._asdict(),
        public_text=public_text,
        fingerprint=digest(content, groups, encoding, settings.window),
        warnings=(*(source.warnings() if source else ()), *findings.warnings, *objections),
        store=store,
        left_off=len(store.roster(0)) - sum(map(len, groups)),
        clients_per_record=settings.max_clients_per_record or 1,
        blanked_records=findings.blanked_records,
        is_refused_if_protected=bool(findings.objections),
    )


def _checks(rows: SourceRows, settings: DataSettings, public: Public) -> list[Check]:
    checks = record_checks(rows, each_row_is_a_record=bool(settings.each_row_is_a_record))
    if not settings.merge_alike_clients:
        checks.append(AlikeClients())
    if public.rows is not None:
        checks.append(PublicOverlap(public.rows))
    return checks


def _names_public_text(settings: DataSettings) -> bool:
    return any(getattr(settings, key) is not None for key in PUBLIC_CHOICES)
