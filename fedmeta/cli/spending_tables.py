"""What `spent` prints."""

from collections.abc import Iterator
from itertools import groupby

from fedmeta.cli.console import console, printable, show_table
from fedmeta.privacy.composition import compose
from fedmeta.privacy.settings import GUARANTEE_NAMES
from fedmeta.report.wording import TITLES, describe_data_total, format_epsilon
from fedmeta.runs.lineage.data_ledger import Entry
from fedmeta.studies.spending import Spending


def show_spending(spending: Spending) -> None:
    # The trials of a study share an id, and are shown as one.
    studies = [list(trials) for _, trials in groupby(spending.entries, lambda each: each.run.id)]
    if studies:
        headings = ("entry", "entered (UTC)", "counted", *(TITLES[name] for name in GUARANTEE_NAMES))
        show_table("Epsilon spent", headings, (tuple(_cells(*each)) for each in enumerate(studies, start=1)))
        console.print()
    for number, (first, *_) in enumerate(studies, start=1):
        where = first.folder or "an ancestor of a later entry"
        console.print(printable(f"{number}: {where}, on {first.data}"), soft_wrap=True)
    if spending.total is not None:
        console.print(*describe_data_total(spending.total), sep="\n")
    elif not studies:
        console.print("No run on your own data has been entered.")
    console.print(f"The ledger is {spending.ledger}", soft_wrap=True)


def _cells(number: int, trials: list[Entry]) -> Iterator[str]:
    counted = [each.run for each in trials if each.is_counted]
    yield str(number)
    yield f"{trials[0].entered:%Y-%m-%d %H:%M}"
    if counted:
        yield f"{sum(each.trials for each in counted):,} of {sum(each.run.trials for each in trials):,}"
        for _, total in compose(counted).items():
            notes = (" (shared noise)" if total.assumes else "") + (" (pooled words)" if total.trusts else "")
            yield format_epsilon(total.epsilon) + notes
    else:
        yield "no: seeded" if trials[0].run.noise == "seeded" else "no: no guarantee"
