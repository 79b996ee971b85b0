"""Line plots as inline SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Mapping[str, Sequence[tuple[float, float]]]
_MARKERS = "os^D"
_MOST_LEGEND_ENTRIES = 40


class Point(NamedTuple):
    x: float
    y: float
    error: float | None


def line_plot(series: Series, x_label: str, y_label: str, levels: Mapping[str, float] | None = None) -> str:
    """`levels` are drawn as dashed horizontal lines."""
    figure, axes = _figure(x_label, y_label, height=3)
    for label, points in series.items():
        axes.plot(*zip(*points, strict=True), label=label, marker="o" if len(points) < 30 else None)
    for colour, (label, level) in enumerate((levels or {}).items(), start=len(series)):
        axes.axhline(level, label=label, color=f"C{colour}", linestyle="--", linewidth=1)
    axes.set_ylim(bottom=0)
    return _to_svg(figure)


def error_plot(series: Mapping[str, Sequence[Point]], x_label: str, y_label: str, *, log_x: bool, log_y: bool) -> str:
    """Points with error bars. An axis that holds a value of 0 or less stays linear."""
    figure, axes = _figure(x_label, y_label, height=max(3, 0.23 * min(len(series), _MOST_LEGEND_ENTRIES)))
    for index, (name, points) in enumerate(series.items()):
        x, y, errors = zip(*sorted((each.x, each.y, each.error or 0) for each in points), strict=True)
        # Users' text: matplotlib would read dollars as mathematics.
        label = (name if len(name) <= 60 else f"...{name[-57:]}").replace("$", r"\$")
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        axes.errorbar(x, y, errors, label=label if index < _MOST_LEGEND_ENTRIES else None, marker=marker, markersize=4)
    # Room for the legend, in inches.
    figure.set_figwidth(5.5 + 0.08 * min(max(map(len, series)), 60))
    if log_x:
        axes.set_xscale("log")
    if log_y and all(each.y > 0 for points in series.values() for each in points):
        axes.set_yscale("log")
    return _to_svg(figure)


def _figure(x_label: str, y_label: str, height: float) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure  # Half a second that only a finished run needs.

    figure = Figure(figsize=(7, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _to_svg(figure: "Figure") -> str:
    figure.legend(loc="outside right upper", frameon=False)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
