"""Line plots as inline SVG."""

import io
from collections.abc import Mapping, Sequence

Series = Mapping[str, Sequence[tuple[float, float]]]


def line_plot(series: Series, x_label: str, y_label: str, levels: Mapping[str, float] | None = None) -> str:
    """`levels` are drawn as dashed horizontal lines."""
    from matplotlib.figure import Figure  # Half a second that only a finished run needs.

    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    for label, points in series.items():
        axes.plot(*zip(*points, strict=True), label=label, marker="o" if len(points) < 30 else None)
    for colour, (label, level) in enumerate((levels or {}).items(), start=len(series)):
        axes.axhline(level, label=label, color=f"C{colour}", linestyle="--", linewidth=1)
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
