"""What `sweep` prints."""

import json

from fedmeta.cli.console import console, plain, show_table, show_verdict, warn
from fedmeta.report.sweep_findings import SLOPE_HEADINGS, UNPROTECTED, Findings
from fedmeta.report.wording import describe_sweep_cost
from fedmeta.runs.folder import SWEEP_RESULTS
from fedmeta.studies.sweeping.result import Sweep
from fedmeta.tasks.scoreboard import WORDS_AND_TOKENS, scores_whole_words


def show_sweep(sweep: Sweep) -> None:
    stored = json.loads((sweep.folder / SWEEP_RESULTS).read_bytes())
    findings = Findings(stored)
    rate = ", at the best rate" if findings.has_rates else ""
    errors = " (mean +- standard error)" if findings.has_errors else ""
    show_table(
        f"{sweep.metric} on validation data{rate}{errors}",
        findings.headings,
        ([best["contender"], *map(plain, findings.cells(best))] for best in stored["best"]),
    )
    if scores_whole_words(stored):
        console.print(WORDS_AND_TOKENS)
    if slopes := [[name, *map(plain, cells)] for name, *cells in findings.slope_rows()]:
        show_table("Log-log slopes against epsilon", SLOPE_HEADINGS, slopes)
    show_verdict(": ".join(findings.headline()), findings.crossings())
    console.print()
    for warning in sweep.warnings:
        warn(warning)
    console.print(describe_sweep_cost(sweep.cost, sweep.reasons, sweep.all_runs))
    console.print(UNPROTECTED, *findings.pretrained_models(), sep="\n")
    console.print(f"\nThe report, the tables, the plots and each trial's run are in {sweep.folder}", soft_wrap=True)
