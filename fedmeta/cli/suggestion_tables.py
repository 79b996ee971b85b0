"""What `suggest` prints."""

import re
from itertools import zip_longest

from fedmeta.cli.console import console, printable, show_table, warn
from fedmeta.runs.suggestion import Coverage, Suggestion, Suggestions

_MOST_UNKNOWN_WORDS_SHOWN = 10
# Joiners and the tags of flags are parts of a spelling, and a terminal obeys none of them.
_SPELT_APART = re.compile("[^\u200c\u200d\U000e0020-\U000e007f]+")
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def show_suggestions(text: str, found: Suggestions, coverage: Coverage | None) -> None:
    columns = {"meta-model": found.meta}
    if found.personalized is not None:
        columns["personalized"] = found.personalized
    headings = [heading for model in columns for heading in (model, "chance")]
    rows = [[cell for each in rank for cell in _cells(each)] for rank in zip_longest(*columns.values())]
    show_table(f'After "{_shown(text)}"' if text.strip() else "At the start of a text", headings, rows)
    if coverage is not None:
        console.print(
            f"\nPersonalized in memory on {coverage.words:,} {found.unit}, of which the model can predict "
            f"{coverage.learned_words:,}."
        )
    if unknown := found.unknown_words:
        more = len(unknown) - _MOST_UNKNOWN_WORDS_SHOWN
        shown = ", ".join(map(_shown, unknown[:_MOST_UNKNOWN_WORDS_SHOWN]))
        warn(f"Not in the vocabulary, so read as unknown: {shown}{f' and {more:,} more' if more > 0 else ''}")


def _cells(suggestion: Suggestion | None) -> tuple[str, str]:
    if suggestion is None:
        return "", ""
    return ("..." if suggestion.joins else "") + _shown(suggestion.word), f"{suggestion.chance:.2%}"


def _shown(text: str) -> str:
    return _SPELT_APART.sub(lambda run: printable(run[0]), _DIRECTION_MARKS.sub("", text))
