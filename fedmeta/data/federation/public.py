"""Reads the public files: `data.tokenizer` and `data.public`."""

from typing import NamedTuple

from fedmeta.data.federation.cache import cached_store
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.rows import ONLY_CLIENT, SourceRows
from fedmeta.data.readers.sources import Source, find_source, refuse_overlap
from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.encoding import build_vocabulary
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError


class Public(NamedTuple):
    vocabulary: Vocabulary | None
    text: Records | None = None
    fingerprint: str | None = None
    rows: SourceRows | None = None


def load_public(settings: DataSettings, private: Source | None) -> Public:
    given = None if settings.tokenizer is None else Vocabulary.from_file(settings.tokenizer)
    if settings.public is None:
        return Public(given)
    source = find_source(settings.public, "data.public")
    rows = SourceRows(source, Layout(text=settings.text_column, quotes=settings.quotes))
    if private is not None:
        refuse_overlap(private, source)
    store = cached_store(
        rows,
        lambda table: given or build_vocabulary(table.texts([ONLY_CLIENT]), settings.vocabulary),
        given.to_json() if given else settings.vocabulary,
        window=settings.window,
        is_public=True,
    )
    text = store.records(ONLY_CLIENT)
    if not len(text.windows):
        raise InputError(f"data.public ({settings.public}) holds no word; check it and data.text_column")
    return Public(store.vocabulary, text, rows.fingerprint(), rows)
