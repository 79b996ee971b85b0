"""Finds the records that repeat an earlier one of the same client, token for token."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmeta.data.records import Records, offsets_of
from fedmeta.data.text.windows import PADDING


def are_repeats(records: Records, unknown_id: int | None) -> NDArray[np.bool_]:
    first_places: dict[bytes, int] = {}
    places = [first_places.setdefault(content, place) for place, content in enumerate(_contents(records))]
    return (np.array(places) < np.arange(len(records))) & _are_legible(records, unknown_id)


def new_windows(later: Records, earlier: Records, unknown_id: int | None) -> NDArray[Any]:
    """Those of the `later` records that are no copy of an `earlier` one."""
    seen = set(_contents(earlier))
    are_copies = np.array([content in seen for content in _contents(later)], bool) & _are_legible(later, unknown_id)
    return later.windows.compress(np.repeat(~are_copies, np.diff(later.offsets)), axis=0)


def _contents(records: Records) -> list[bytes]:
    content, width = records.windows.tobytes(), records.windows.shape[1] * records.windows.itemsize
    return [content[start:stop] for start, stop in pairwise((records.offsets * width).tolist())]


def _are_legible(records: Records, unknown_id: int | None) -> NDArray[np.bool_]:
    """Whether most of each is known. Records of unknown words have the same ids, whatever they say."""
    targets = records.windows[:, 1:]
    leads = (targets != PADDING).sum(1) - 2 * (targets == unknown_id).sum(1)
    return np.diff(offsets_of(leads)[records.offsets]) > 0
