"""What `suggest` prints."""

from fedmeta.cli.console import console, printable, show_table, warn
from fedmeta.runs.suggestion import Coverage, Suggestion, Suggestions

_MOST_UNKNOWN_WORDS_SHOWN = 10


def show_suggestions(text: str, found: Suggestions, coverage: Coverage | None) -> None:
    columns = {"meta-model": found.meta}
    if found.personalized is not None:
        columns["personalized"] = found.personalized
    headings = [heading for model in columns for heading in (model, "chance")]
    rows = [[cell for each in rank for cell in _cells(each)] for rank in zip(*columns.values(), strict=True)]
    show_table(f'After "{printable(text)}"' if text.strip() else "At the start of a text", headings, rows)
    if coverage is not None:
        console.print(
            f"\nPersonalized in memory on {coverage.words:,} words, of which the model can predict "
            f"{coverage.learned_words:,}."
        )
    if unknown := found.unknown_words:
        more = len(unknown) - _MOST_UNKNOWN_WORDS_SHOWN
        shown = ", ".join(map(printable, unknown[:_MOST_UNKNOWN_WORDS_SHOWN]))
        warn(f"Not in the vocabulary, so read as unknown: {shown}{f' and {more:,} more' if more > 0 else ''}")


def _cells(suggestion: Suggestion) -> tuple[str, str]:
    return ("..." if suggestion.joins else "") + printable(suggestion.word), f"{suggestion.chance:.2%}"
