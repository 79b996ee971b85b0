import pytest

import fedmeta
from tests.convex.problems import convex
from tests.support import run_tiny, tiny

ADAFEST = {"client.adafest.threshold": 2.0}


def test_a_run_reports_the_rows_and_bytes_that_were_sent(tmp_path):
    result = run_tiny(tmp_path, ADAFEST)
    metrics, (rows, width) = result.metrics, result.model.embedding.weight.shape
    dense_values = metrics["client_updates"] * (metrics["parameters"] - rows * width)
    assert 0 < metrics["rows_sent"] < metrics["client_updates"] * rows / 4
    assert metrics["rows_sent"] == sum(entry["rows_sent"] for entry in result.history)
    assert metrics["bytes_sent"] == 4 * dense_values + metrics["rows_sent"] * (8 + 4 * width)


@pytest.mark.parametrize("rows", [0, 5])
def test_a_fixed_list_sends_just_its_rows(tmp_path, rows):
    metrics = run_tiny(tmp_path, {"client.embedding_rows": rows}).metrics
    assert metrics["rows_sent"] == rows * metrics["client_updates"]


def test_replies_are_dense_under_local_privacy(tmp_path):
    metrics = run_tiny(tmp_path, ADAFEST | {"privacy.protect": ["task_global", "local"]}).metrics
    assert metrics["rows_sent"] is None
    assert metrics["bytes_sent"] == 4 * metrics["client_updates"] * metrics["parameters"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"privacy.protect": []}, 'add "task_global"'),
        ({"privacy.protect": ["local"]}, 'add "task_global"'),
        ({"client.embedding_rows": 3}, "give one"),
        ({"client.adafest.threshold": 7.0}, "at most 6"),
        ({"client.adafest.noise_ratio": 0.0}, "at least 0.01"),
    ],
)
def test_contradictory_settings_are_refused(changes, reason):
    with pytest.raises(fedmeta.InputError, match=reason):
        tiny(ADAFEST | changes)


@pytest.mark.parametrize("changes", [ADAFEST, {"client.embedding_rows": 0}])
def test_a_model_with_no_table_is_refused(changes):
    with pytest.raises(fedmeta.InputError, match="no embedding table"):
        fedmeta.plan(convex("quadratic", changes))
