"""A site's records: those that studies may train on, and those that it holds back to score."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fedmeta.data.readers.layout import Layout
from fedmeta.data.records import Records
from fedmeta.data.text.own_files import read_records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, tokenize
from fedmeta.deploy.site.policy import Policy
from fedmeta.errors import InputError

RecordLoader = Callable[[], Iterable[str | Sequence[str]]]
"""Gives one item for each person, oldest first: a text, or all of that person's texts."""

logger = logging.getLogger("fedmeta.site")


class SiteRecords(NamedTuple):
    training: Records
    held_back: Records


def vocabulary_of(policy: Policy, folder: Path) -> Vocabulary:
    return Vocabulary.from_file(folder / policy.data.tokenizer)


def load_site_records(
    policy: Policy, folder: Path, vocabulary: Vocabulary, loader: RecordLoader | None = None
) -> SiteRecords:
    if loader is None:
        records = _read_file(policy, folder, vocabulary)
    else:
        people = [[texts] if isinstance(texts, str) else list(texts) for texts in loader()]
        rows = Texts([text for texts in people for text in texts], list(map(len, people)))
        records = tokenize(rows, vocabulary, policy.data.window)
    # A fixed number, never a share: one more record must add one training record and remove none.
    cut = max(0, len(records) - policy.evaluation.records)
    if cut == 0:
        logger.warning("evaluation.records holds back all %d records, so this site sends noise alone", len(records))
    return SiteRecords(records[:cut], records[cut:])


def _read_file(policy: Policy, folder: Path, vocabulary: Vocabulary) -> Records:
    data = policy.data
    if data.file is None:
        raise InputError("data.file is missing from the policy")
    # What a record is must follow from the policy alone, and never from a guess at the content.
    layout = Layout.saved_as(
        data, record=data.record_column, time=data.time_column, time_format=data.time_format, sliding_windows=False
    )
    records = read_records(folder / data.file, layout, vocabulary, data.window, warn=logger.warning)
    if not len(records.windows):
        raise InputError(f"{data.file} holds no word; check data.text_column")
    return records
