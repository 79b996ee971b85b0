"""What an untuned scenario gets."""

import pytest

from fedmeta.errors import InputError
from fedmeta.runs.preparation import prepare
from tests.privacy.reference import assert_deviation
from tests.support import WIDE, run_tiny, tiny, weights_of

UNTUNED = {"client.learning_rate": None, "server.learning_rate": None, "server.optimizer": None}


def server_of(overrides):
    return prepare(tiny(overrides)).scenario.server


@pytest.mark.parametrize(
    "settings",
    [
        {"server.schedule": "linear", "client.release": "average"},
        {"privacy.protect": ["local"], "server.schedule": "cosine"},
        {"privacy.protect": ["global"], "server.schedule": "inverse"},
        {"privacy.protect": ["task_global", "global"], "privacy.global.clip": 1e3},
    ],
)
def test_the_automatic_rate_gathers_a_fifth_of_noise_on_each_weight(tmp_path, settings):
    loud = WIDE | UNTUNED | {f"privacy.{name}.noise_multiplier": 50.0 for name in ("task_global", "local", "global")}
    trained = run_tiny(tmp_path / "trained", loud | settings)
    still = run_tiny(tmp_path / "still", loud | settings | {"server.learning_rate": 1e-30})
    assert_deviation(weights_of(trained.model) - weights_of(still.model), 0.2)


def test_with_little_noise_the_automatic_rate_stops_at_a_stable_step():
    quiet = UNTUNED | {"privacy.task_global.noise_multiplier": 0.01}
    assert server_of(quiet).learning_rate == 1.5
    assert server_of(quiet | {"server.momentum": 0.8}).learning_rate == 0.3


def test_a_warm_start_moves_less_and_hardly_at_all_when_the_signal_is_weak():
    def warm_over_cold(multiplier):
        settings = UNTUNED | {"privacy.task_global.noise_multiplier": multiplier}
        settings |= {"client.nominal_records": 800, "client.batch_size": 800}
        return server_of(settings | {"model.warm_start": True}).learning_rate / server_of(settings).learning_rate

    assert warm_over_cold(0.01) == pytest.approx(0.3)
    assert warm_over_cold(20.0) == pytest.approx(2 * warm_over_cold(40.0), rel=0.02)
    assert warm_over_cold(20.0) < 0.03


@pytest.mark.parametrize("changes", [{"client.learning_rate": 3.0}, {"model.name": "transformer"}])
def test_a_rate_by_hand_or_another_model_leaves_plain_reptile(changes):
    server = server_of(UNTUNED | {"privacy.protect": []} | changes)
    assert (server.optimizer, server.learning_rate) == ("sgd", 1)


def test_an_untuned_lstm_without_privacy_gets_adam():
    server = server_of(UNTUNED | {"privacy.protect": []})
    assert (server.optimizer, server.learning_rate) == ("adam", 0.03)


def test_a_step_reads_every_record_and_several_of_its_windows():
    client = tiny({"client": {"batch_size": None, "windows": None, "nominal_records": 500}}).resolved().client
    assert (client.batch_size, client.windows) == (500, 4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"server.learning_rate": "auto", "model.name": "transformer"}, "is for the built-in LSTM"),
        ({"server.learning_rate": 0}, 'server.learning_rate is 0; it must be above 0, or "auto"'),
        ({"server.learning_rate": "fast"}, "server.learning_rate is 'fast'"),
    ],
)
def test_a_rate_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        tiny(changes)
