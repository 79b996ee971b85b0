"""What `compare` prints."""

import json

from fedmeta.cli.console import console, show_table, show_verdict
from fedmeta.cli.run_tables import advice_on
from fedmeta.report import comparison_findings as findings
from fedmeta.report import wording
from fedmeta.report.verdict import notes_on_scores
from fedmeta.report.wording import TITLES, format_epsilon
from fedmeta.runs.folder import COMPARISON_RESULTS
from fedmeta.studies.comparison import Comparison
from fedmeta.tasks.scoreboard import scoreboard, title_of


def show_comparison(comparison: Comparison) -> None:
    arms, stored = comparison.arms, json.loads((comparison.folder / COMPARISON_RESULTS).read_bytes())
    summaries = findings.against_the_best_baselines(stored, {arm: each.metrics for arm, each in arms.items()})
    guarantees = {arm: each.guarantees for arm, each in arms.items()}
    last = list(arms)[-1]  # A private one, if any is.
    board, rows = scoreboard(summaries[last]), []
    for arm, summary in summaries.items():
        epsilon = guarantees[arm][findings.guarantee_of(arm, guarantees[arm])].epsilon
        before = board.columns[0].cell(summary, "meta")
        rows.append((TITLES[arm], format_epsilon(epsilon), before, *board.cells(summary, "personalized")))
    rows += [(title_of(name), "", "", *board.cells(summary, name)) for name in board.baselines(summary)]
    title = f"{board.title} on {summary['data']} ({summary['scored']})"
    show_table(title, ("", "epsilon", "meta", "personalized", *board.headings[1:]), rows)
    for note in notes_on_scores(summary):
        console.print(note)
    best, *others = findings.verdicts(summaries, guarantees)
    show_verdict(str(best), [*map(str, others), *advice_on(best, arms[last])])
    console.print("", *wording.comparison_limits(guarantees), sep="\n")
    console.print(f"\nThe report, and each arm's model and guarantees, are in {comparison.folder}", soft_wrap=True)
