"""One client's records, in the form that training reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


def offsets_of(counts: Sequence[int] | NDArray[np.integer]) -> NDArray[np.int64]:
    """Where each of consecutive runs of these lengths starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Records:
    """Record `i` owns `windows[offsets[i]:offsets[i + 1]]`. A blank record owns none but keeps its place.

    Only the task knows what a window holds.
    """

    windows: NDArray[Any]
    offsets: NDArray[np.int64]
    filled: NDArray[np.bool_] | None = None
    """Which were not blank before a user's task encoded them. Parts and concatenations do not keep it."""

    @classmethod
    def from_counts(cls, windows: NDArray[Any], counts: Sequence[int] | NDArray[np.integer]) -> Self:
        """Group consecutive windows into records of the given numbers of windows."""
        return cls(windows, offsets_of(counts))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        windows = np.concatenate([part.windows for part in parts])
        return cls.from_counts(windows, np.concatenate([np.diff(part.offsets) for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, span: slice) -> Self:
        """The records in a contiguous span of positions, without copying their windows."""
        start, stop, _ = span.indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        return type(self)(self.windows[offsets[0] : offsets[-1]], offsets - offsets[0])
