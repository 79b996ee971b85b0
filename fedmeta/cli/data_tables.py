"""What `data` prints."""

from fedmeta.cli.console import console, show_table, warn
from fedmeta.studies.description import GENERATED_SAMPLE, DataDescription

_MOST_LABELS_SHOWN = 30


def show_description(description: DataDescription) -> None:
    console.print(
        f"{description.data}: {description.clients:,} clients on the roster, and {description.left_off:,} left off "
        f"with fewer than {description.min_records:,} records. A record is {description.record}."
    )
    sizes = [
        (name, *(f"{count:,}" for count in (group.clients, group.records, *dict(group.sizes).values())))
        for name, group in description.groups.items()
        if group.sizes is not None
    ]
    headings = ("group", "clients", "records", "smallest", "median", "90th percentile", "largest")
    show_table("Clients, and their sizes in records", headings, sizes)
    if description.vocabulary is not None:
        words = [
            (name, f"{group.tokens:,}", _percent(group.unknown_rate), _percent(group.repeat_rate))
            for name, group in description.groups.items()
        ]
        sample = f", estimated from up to {GENERATED_SAMPLE} clients a group" if description.generated else ""
        owner = f" from {description.pretrained}" if description.pretrained else ""
        title = f"{str(description.unit).capitalize()}, with a vocabulary of {description.vocabulary:,}{owner}{sample}"
        show_table(title, ("group", "tokens", "unknown", "repeated records"), words)
    _show_labels(description)
    if description.suggested_nominal_records is None:
        console.print("\nNo nominal size is suggested", style="bold")
    else:
        console.print(f"\nSuggested: client.nominal_records = {description.suggested_nominal_records}", style="bold")
    console.print(description.suggestion_basis)
    if not description.generated:
        console.print("\nThe tables count private data exactly. Do not publish them, or choose a setting from them.")
    for warning in description.warnings:
        warn(warning)


def _show_labels(description: DataDescription) -> None:
    """The commonest first, each with its share of a group's texts."""
    groups = {name: (group.labels, group.texts) for name, group in description.groups.items() if group.labels}
    if not groups:
        return
    counts = groups["training"][0]
    shown = sorted(counts, key=lambda label: -counts[label])[:_MOST_LABELS_SHOWN]
    rows = [(label, *(_with_share(own[label], texts) for own, texts in groups.values())) for label in shown]
    show_table("Texts by label", ("label", *groups), rows)
    if len(shown) < len(counts):
        console.print(f"These are the commonest {len(shown)} of {len(counts):,} labels. --json has them all.")


def _with_share(count: int, texts: int | None) -> str:
    return f"{count:,} ({count / texts:.1%})" if texts else "0"


def _percent(rate: float | None) -> str:
    return "" if rate is None else f"{rate:.1%}"
