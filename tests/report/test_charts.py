from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmeta.report.charts import Chart, Point, thinned
from fedmeta.report.rendering import render

SVG = "{http://www.w3.org/2000/svg}"


def drawn(chart):
    return ElementTree.fromstring(render("chart.svg", chart=chart))


@pytest.mark.parametrize(("log", "values"), [(False, [0, 10, 40]), (True, [1, 10, 10_000])])
def test_a_point_lies_where_the_labels_of_its_axes_say(log, values):
    svg = drawn(Chart("x", "y", {"line": [Point(each, each) for each in values]}, log_x=log, log_y=log))
    low, middle, high = ([float(each.get(key)[:-1]) for key in ("cx", "cy")] for each in svg.iter(f"{SVG}circle"))
    assert low[0] < high[0]
    assert low[1] > high[1]
    assert middle == pytest.approx([a + (b - a) / 4 for a, b in zip(low, high, strict=True)], abs=0.02)
    labels = [each for each in svg.iter(f"{SVG}text") if each.text == "10"]
    assert [float(label.get(key)[:-1]) for label, key in zip(labels, "yx", strict=True)] == middle[::-1]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=4), st.booleans())
def test_any_scores_fit_an_axis_with_distinct_labels(values, log_y):
    axis = Chart("x", "y", {"line": [Point(1, each) for each in values]}, log_y=log_y).y
    slack = 1e-6 * (axis.high - axis.low)
    assert axis.low - slack <= min(values) <= max(values) <= axis.high + slack
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 7


def test_a_long_run_keeps_its_ends():
    points = thinned([Point(each, 0) for each in range(100_001)])
    assert (len(points), points[0].x, points[-1].x) == (200, 0, 100_000)


def test_users_text_stays_text_in_a_plots_own_file():
    names = ["<script>&", "$x$", "病院 مستشفى", "long" * 500, "bell\x07"]
    svg = drawn(Chart("x", "y", {name: [Point(1, 1)] for name in names}))
    legend = [each.text for each in svg.iter(f"{SVG}text")][-5:]
    assert legend == [*names[:3], "..." + names[3][-67:], "bell "]
