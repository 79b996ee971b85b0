"""What `sweep` prints."""

from dataclasses import asdict

from fedmeta.cli.console import console, warn
from fedmeta.cli.tables import show_table
from fedmeta.report import wording
from fedmeta.runs.observer import Observer
from fedmeta.studies.sweeping.result import Sweep, describe_cost


class TrialLines(Observer):
    """A line for each trial, since several run at once."""

    def working(self, activity: str) -> None:
        console.print(activity, soft_wrap=True)


def show_sweep(sweep: Sweep) -> None:
    analysis = sweep.analysis
    rows = [
        (
            best.setting.contender,
            "-" if best.setting.epsilon is None else wording.format_epsilon(best.setting.epsilon),
            wording.format_number(best.setting.rate) + (" (edge)" if analysis.edge_of(best) else ""),
            wording.format_estimate(asdict(best.score), ".4g", "+-") if best.score else "diverged",
            "wins" if best in analysis.winners and len(analysis.curves) > 1 else "",
        )
        for best in analysis.best
    ]
    title = f"{sweep.metric} on validation data, at the best rate (mean +- standard error)"
    show_table(title, ("", "epsilon", "rate", "score", ""), rows)
    if slopes := wording.slope_rows({name: asdict(each) for name, each in analysis.slopes.items()}, "+-"):
        show_table("Log-log slopes against epsilon", ("", "loss", "best rate"), slopes)
    console.print()
    for each in analysis.crossings:
        console.print(wording.describe_crossing(asdict(each)))
    if len(analysis.winners) > 1 and len(analysis.curves) > 1 and not analysis.crossings:
        console.print(f"{analysis.winners[0].setting.contender} wins at every epsilon.")
    for warning in sweep.warnings:
        warn(warning)
    console.print(describe_cost(sweep.design, sweep.cost))
    console.print("Outside every guarantee: the public clients, and the validation data behind these scores.")
    console.print(f"\nThe report, the tables, the plots and each trial's run are in {sweep.folder}", soft_wrap=True)
