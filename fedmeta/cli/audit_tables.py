"""What `audit` prints."""

from fedmeta.cli.console import console, show_table
from fedmeta.report.wording import TITLES, format_epsilon
from fedmeta.studies.auditing.audit import Audit


def show_audit(audit: Audit) -> None:
    rows = [
        (
            TITLES[name],
            format_epsilon(each.claimed_epsilon),
            f"{each.lower_bound:.3f}",
            f"{each.assumption_free_lower_bound:.3f}",
            f"2 x {each.trials:,}",
            "passed" if each.passed else "FAILED",
        )
        for name, each in audit.mechanisms.items()
    ]
    headings = ("mechanism", "claimed", "lower bound", "assuming nothing", "trials", "verdict")
    show_table(f"Epsilon, with {audit.confidence:.0%} confidence", headings, rows)
    console.print(f"\n{audit.method}")
    for name, each in audit.mechanisms.items():
        console.print(f"\nThe {TITLES[name]} lower bound assumes:", *each.assumptions, sep="\n- ")
        if each.faults:
            console.print(f"\nThe {TITLES[name]} mechanism has faults:", *each.faults, sep="\n- ")
    if not audit.passed:
        console.print("\nA mechanism leaks more than it claims. Do not rely on its epsilon.", style="bold red")
