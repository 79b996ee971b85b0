"""Dates and times as people and spreadsheets write them. Which number is the day is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y")
_TWELVE_HOURS = ("%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p")
_LONGEST = 64
_PARTS = re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(.*?)(?:[\s,T]+(\d\d?:\d\d.*))?", re.I | re.S)


def seconds_of(text: str, order: str | None = None, pattern: str | None = None) -> float | None:
    """Since 1970. None if it is no time, or is one only under an order that is not given."""
    moment = None
    if pattern is not None:
        moment = _parsed(text, [pattern])
    if moment is None:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
    if moment is None and pattern is None and len(text) <= _LONGEST and (parts := _PARTS.fullmatch(text)):
        day, clock = _day(parts[1], order), _clock(parts[2] or "00:00")
        moment = None if day is None or clock is None else datetime.combine(day, clock)
    return None if moment is None else (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def orders_of(text: str) -> set[str]:
    """Those under which it is a time. Empty if it needs none, or is no time at all."""
    if seconds_of(text) is not None:
        return set()
    return {order for order in ORDERS if seconds_of(text, order) is not None}


@lru_cache(maxsize=1 << 16)
def _day(text: str, order: str | None) -> date | None:
    moment = _parsed(re.sub(r"[\s/.,-]+", " ", text).strip(), (*ORDERS.get(order or "", ()), *_CLEAR))
    return None if moment is None else moment.date()


def _clock(text: str) -> time | None:
    text = re.sub(r"\s|UTC$|GMT$", "", text)
    with suppress(ValueError):
        return time.fromisoformat(text if text[2] == ":" else f"0{text}")
    moment = _parsed(text, _TWELVE_HOURS)
    return None if moment is None else moment.time()


def _parsed(text: str, patterns: Iterable[str]) -> datetime | None:
    for pattern in patterns:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    return None
