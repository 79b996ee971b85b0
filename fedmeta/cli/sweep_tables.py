"""What `sweep` prints."""

from fedmeta.cli.console import console, warn
from fedmeta.cli.tables import show_table
from fedmeta.runs.observer import Observer
from fedmeta.studies.sweeping.analysis import Estimate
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
            _number(best.setting.epsilon),
            _number(best.setting.rate) + (" (edge)" if analysis.edge_of(best) else ""),
            _estimate(best.score, ".4g") if best.score else "diverged",
            "wins" if best in analysis.winners and len(analysis.curves) > 1 else "",
        )
        for best in analysis.best
    ]
    title = f"{sweep.metric} on validation data, at the best rate (mean +- standard error)"
    show_table(title, ("", "epsilon", "rate", "score", ""), rows)
    slopes = [
        (name, _estimate(each.loss, ".2f"), _estimate(each.rate, ".2f"))
        for name, each in analysis.slopes.items()
        if each.loss or each.rate
    ]
    if slopes:
        show_table("Log-log slopes against epsilon", ("", "loss", "best rate"), slopes)
    console.print()
    for each in analysis.crossings:
        low, high = each.between
        console.print(
            f"The winner changes near epsilon {each.epsilon:.3g} (between {low:g} and {high:g}): "
            f"{each.below} below, {each.above} above."
        )
    if len(analysis.winners) > 1 and len(analysis.curves) > 1 and not analysis.crossings:
        console.print(f"{analysis.winners[0].setting.contender} wins at every epsilon.")
    for warning in sweep.warnings:
        warn(warning)
    console.print(describe_cost(sweep.design, sweep.cost))
    console.print("Outside every guarantee: the public clients, and the validation data behind these scores.")
    console.print(f"\nThe tables, the plots and each trial's run are in {sweep.folder}", soft_wrap=True)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _estimate(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:{style}}" + ("" if estimate.error is None else f" +- {estimate.error:.2g}")
