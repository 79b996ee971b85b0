"""Reads the public files: `data.tokenizer` and `data.public`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fedmeta.data.digest import digest
from fedmeta.data.federation.cache import cached_store
from fedmeta.data.file_format import FileFormat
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


def load_public(settings: DataSettings, private: Source | None, given: Vocabulary | None = None) -> Public:
    """`given` takes the place of the vocabulary that the settings name or build."""
    if given is None and settings.tokenizer is not None:
        given = Vocabulary.from_file(settings.tokenizer)
    if settings.public is None:
        return Public(given)
    source = find_source(settings.public, "data.public")
    if private is not None:
        refuse_overlap(private, source)
    with reading_public("data.public", settings) as saved:
        rows = SourceRows(source, Layout.saved_as(saved), text_only=True)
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
    fingerprint = rows.fingerprint()
    if settings.public_format is not None or rows.layout.changed_keys:
        fingerprint = digest(fingerprint, rows.layout.identity)
    return Public(store.vocabulary, text, fingerprint, rows)


@contextmanager
def reading_public(key: str, settings: DataSettings) -> Iterator[FileFormat]:
    """Gives the format of the public files, and adds to an error where that is set."""
    try:
        yield settings.public_format or settings.file_format
    except InputError as error:
        note = ""
        if "data." in str(error):
            note = ". To set a key for the public files alone, put it in data.public_format"
        raise InputError(f"{key}: {error}{note}") from None
