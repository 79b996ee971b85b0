"""Sliding windows: rows that are cut from one text and overlap. As records, they would hold each word many times."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

_OVERLAP = 16
"""Rows that share fewer characters may do so by chance."""
_FEWEST_ROWS, _PROBES = 4, 16
_SHORTEST_WINDOW = 5
_NO_LETTER = re.compile(r"\W+")
_SENTENCE_END = re.compile(r"(?<=[.!?\u2026\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])|\n")


def are_windows(rows: Sequence[str], records: Sequence[int]) -> bool:
    """Whether most of a sample of one client's rows begin with the end of a row in another record."""
    if len(rows) < _FEWEST_ROWS:
        return False
    count = min(_PROBES, len(rows))
    text, misses = "\n".join(rows), 0
    for index in ((2 * probe + 1) * len(rows) // (2 * count) for probe in range(count)):
        slides = index > 0 and records[index - 1] != records[index] and _slides_by_one(rows[index - 1], rows[index])
        if not slides and not _continues_another(index, rows, records, text):
            misses += 1
            if 2 * misses >= count:
                return False
    return True


def sentences_of(windows: Sequence[str], following: Sequence[str | None] = ()) -> list[str]:
    """The sentences of the text that one client's windows were cut from, in any order. They must overlap.

    `following` may hold the character or word after each window. A sentence ends at its own punctuation, so adding
    one to the text moves no other's bounds, as pieces of a fixed length would.
    """
    windows = _extended(windows, following)
    overlap = max(1, min(_OVERLAP, max(map(len, windows)) // 2))
    in_order = _joined_in_order(windows, overlap)
    passages = [in_order] if in_order is not None else _joined_in_any_order(list(dict.fromkeys(windows)), overlap)
    return [sentence.strip() for text in passages for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def _slides_by_one(before: str, row: str) -> bool:
    """By one character or one word. This also finds windows too short for `_continues_another`."""
    if before == row or len(row) < _SHORTEST_WINDOW:
        return False
    shared = before.partition(" ")[2]
    return before[1:] == row[:-1] or (" " in shared and shared == row.rpartition(" ")[0])


def _continues_another(index: int, rows: Sequence[str], records: Sequence[int], text: str) -> bool:
    """`text` is the rows, joined. The overlap is only a stock phrase if any row goes on from all of it otherwise."""
    row = rows[index]
    opening = row[: max(_OVERLAP, len(row) // 4)]
    if len(row) <= _OVERLAP or text.count(opening) < 2:
        return False
    holders = [(other, record) for other, record in zip(rows, records, strict=True) if opening in other]
    overlaps = (_overlap(other, row, opening) for other, record in holders if record != records[index])
    shared = max(overlaps, key=len, default="")
    if not shared or row.find(shared, 1) >= 0:
        return False
    return all(row.startswith(other[other.find(shared) :]) for other, _ in holders if shared in other)


def _overlap(before: str, row: str, opening: str) -> str:
    """The longest end of `before` that `row` begins with, if it holds the opening and is not the whole of either."""
    place = before.find(opening, max(1, len(before) - len(row) + 1))
    while place >= 0 and not row.startswith(before[place:]):
        place = before.find(opening, place + len(opening))
    return before[place:] if place >= 0 else ""


def _extended(windows: Sequence[str], following: Sequence[str | None]) -> Sequence[str]:
    """With what follows each, if that is what it is. It may also be a class label."""
    if following and None not in following:
        known = set(windows)
        for space in ("", " "):
            longer = [f"{window}{space}{after or ' '}" for window, after in zip(windows, following, strict=True)]
            slid = (window.partition(" ")[2] if space else window[1:] for window in longer)
            if 2 * sum(window in known for window in slid) >= len(windows):
                return longer
    return windows


def _joined_in_order(windows: Sequence[str], overlap: int) -> str | None:
    """None unless each window continues the one before it."""
    pieces = [windows[0]]
    for before, window in pairwise(windows):
        shifts = range(1, len(before) - overlap + 1)
        if (shift := next((shift for shift in shifts if window.startswith(before[shift:])), None)) is None:
            return None
        pieces.append(window[len(before) - shift :])
    return "".join(pieces)


def _joined_in_any_order(windows: Sequence[str], overlap: int) -> list[str]:
    """`windows` are distinct. Each adds to one passage only what the window before it lacks."""
    after = _link(windows, overlap)
    continued = {successor for successor, _ in after.values()}
    passages = {window: window + _follow(window, after) for window in windows if window not in continued}
    # Text that repeats itself can close a ring, which has no first window.
    while after:
        start = next(iter(after))
        passages[start] = _follow(start, after)
    linked = _NO_LETTER.sub("", "".join(passage for window, passage in passages.items() if passage != window))
    return [text for window, text in passages.items() if text != window or not _is_edited_copy(window, linked)]


def _is_edited_copy(window: str, letters: str) -> bool:
    """A window that was edited links to none of its neighbours, which already hold its words."""
    window = _NO_LETTER.sub("", window)
    third = len(window) // 3
    return third >= _OVERLAP and any(window[part * third : (part + 1) * third] in letters for part in range(3))


def _link(windows: Sequence[str], overlap: int) -> dict[str, tuple[str, int]]:
    """Each window's successor and the characters that they share. The closest pairs are linked first."""
    waiting = sorted(windows)
    by_opening = defaultdict(list)
    for window in waiting:
        by_opening[window[:overlap]].append(window)
    after: dict[str, tuple[str, int]] = {}
    shift = 0
    while waiting := [window for window in waiting if window not in after and len(window) - shift >= overlap]:
        for window in waiting:
            end = window[shift:]
            free = by_opening.get(end[:overlap], [])
            if (match := next((each for each in free if each != window and each.startswith(end)), None)) is not None:
                after[window] = match, len(end)
                free.remove(match)
        shift += 1
    return after


def _follow(window: str, after: dict[str, tuple[str, int]]) -> str:
    """The text that comes after a window. It uses up the links."""
    pieces = []
    while window in after:
        window, shared = after.pop(window)
        pieces.append(window[shared:])
    return "".join(pieces)
