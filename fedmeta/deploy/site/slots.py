"""The times at which a site may answer. They come from public values and from work that reads no record."""

import math
import time
from dataclasses import dataclass, field

from fedmeta.deploy.site.policy import Policy

SHORTEST_SECONDS = 1.0
_LOADING_SECONDS_PER_RECORD = 1e-3
_MOST_LOADING_SECONDS = 60.0
_LEAST_COUNTING_SECONDS, _MOST_COUNTING_SECONDS = 8.0, 256.0
# Several times what a record of 500 words takes.
_COUNTING_SECONDS_PER_RECORD = 0.02


@dataclass(frozen=True)
class Slot:
    seconds: float
    started: float = field(default_factory=lambda: time.monotonic())

    def wait(self) -> float:
        """Sleeps to its end or, if that is past, to that of the first doubling that is not. Returns that length."""
        length = doubled_up_to(time.monotonic() - self.started, self.seconds)
        time.sleep(max(0, self.started + length - time.monotonic()))
        return length


def doubled_up_to(seconds: float, first: float = SHORTEST_SECONDS) -> float:
    return first * 2.0 ** math.ceil(math.log2(max(1, seconds / first)))


def loading_seconds(policy: Policy) -> float:
    """Reading the records cannot be rehearsed without them, so it gets a time by the nominal size."""
    return min(SHORTEST_SECONDS + policy.data.nominal_records * _LOADING_SECONDS_PER_RECORD, _MOST_LOADING_SECONDS)


def counting_seconds(policy: Policy) -> float:
    """The slot for reading the records and choosing their words, which cannot be rehearsed either."""
    seconds = min(policy.data.nominal_records * _COUNTING_SECONDS_PER_RECORD, _MOST_COUNTING_SECONDS)
    return policy.reply_seconds or doubled_up_to(seconds, _LEAST_COUNTING_SECONDS)
