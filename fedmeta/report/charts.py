"""Where things lie in a chart. `templates/charts.jinja` draws them, in shares of whatever room it has."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

_MOST_POINTS = 200
_MOST_INTERVALS = 5
_LEAST_TICK_SPACING = 16  # percent
_LOG_MARGIN = 0.05


class Point(NamedTuple):
    x: float
    y: float
    error: float | None = None
    name: str = ""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    marks: Sequence[float]
    is_log: bool = False

    def percent(self, value: float) -> float:
        """From the axis's low end. A value beyond an end lies on it."""
        scale = math.log if self.is_log else float
        low, at, high = map(scale, (self.low, min(max(value, self.low), self.high), self.high))
        return round(100 * (at - low) / (high - low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The marks that have room for a label."""
        ticks: list[tuple[float, str]] = []
        for mark in self.marks:
            if not ticks or self.percent(mark) - ticks[-1][0] >= _LEAST_TICK_SPACING:
                ticks.append((self.percent(mark), f"{mark:.3g}" if self.is_log else f"{mark:,.6g}"))
        return ticks


def linear_axis(values: Iterable[float], *, least_step: float = 0) -> Axis:
    """From one round number to another."""
    low, high = min(values := list(values)), max(values)
    if math.isclose(low, high, rel_tol=1e-4):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if low else (0, 1)
    rough = max((high - low) / _MOST_INTERVALS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    marks = [step * each for each in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(marks[0], marks[-1], marks)


def log_axis(values: Sequence[float], marks: Iterable[float]) -> Axis:
    low, high = min(values), max(values)
    margin = math.exp(_LOG_MARGIN * (math.log(high) - math.log(low))) if high > low else 2
    low, high = low / margin, high * margin
    return Axis(low, high, sorted({mark for mark in marks if low <= mark <= high}), is_log=True)


def thinned(points: Sequence[Point]) -> list[Point]:
    """Evenly spaced among them, with the first and the last."""
    count = min(len(points), _MOST_POINTS)
    return [points[index * (len(points) - 1) // max(1, count - 1)] for index in range(count)]


@dataclass(frozen=True)
class Chart:
    """Curves over a count, such as the rounds, or with `log_x` over the values that were tried."""

    x_label: str
    y_label: str
    series: Mapping[str, Sequence[Point]]
    levels: Mapping[str, float] = field(default_factory=dict)
    """Drawn as dashed horizontal lines."""
    log_x: bool = False
    log_y: bool = False
    """Only where the values are positive and span a factor of 10."""

    @cached_property
    def x(self) -> Axis:
        values = [point.x for points in self.series.values() for point in points]
        if self.log_x:
            return log_axis(values, marks=values)
        marks = linear_axis([0, *values], least_step=1).marks
        return Axis(0, max(1, *values), [mark for mark in marks if mark <= max(values)])

    @cached_property
    def y(self) -> Axis:
        points = [point for points in self.series.values() for point in points]
        values = [*(point.y for point in points), *self.levels.values()]
        ends = [point.y + side * point.error for point in points if point.error for side in (-1, 1)]
        if not (self.log_y and 0 < 10 * min(values) <= max(values)):
            return linear_axis([*values, *ends])
        powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
        marks = (factor * 10.0**power for power in powers for factor in ((1, 3) if len(powers) <= 4 else (1,)))
        return log_axis([*values, *(end for end in ends if end > 0)], marks)


@dataclass(frozen=True)
class Ranking:
    """A bar for each client, from the greatest value to the least."""

    label: str
    values: Mapping[str, float]
    y: Axis

    @cached_property
    def bars(self) -> list[Point]:
        ranked = sorted(self.values.items(), key=lambda each: -each[1])
        return thinned([Point(rank, value, name=name) for rank, (name, value) in enumerate(ranked)])
