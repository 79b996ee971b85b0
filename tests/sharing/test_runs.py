import math
from itertools import pairwise

import pytest
import torch

import fedmeta
from fedmeta.privacy.ledger import read_spending
from fedmeta.privacy.shares import SharedGaussian
from tests.sharing.scenarios import GLOBAL, HONEST, SHARED, shared
from tests.support import WIDE, run_tiny, weights_of

REAL = {"privacy.secure_aggregation.masks": "real"}
BOTH = GLOBAL | {"privacy.protect": ["task_global", "global"], "client.optimizer": "adam"}
DROPPING = {"availability.dropout": 0.2, "privacy.secure_aggregation.dropouts": 0.2, "server.rounds": 12}
DROPPING |= {"client.max_participations": 8}
SPARSE = {"data.clients": 250, "data.test_fraction": 0.0, "server": {"cohort": 250, "rounds": 1}}


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(SHARED, id="task-global"),
        pytest.param(GLOBAL, id="global"),
        pytest.param(BOTH, id="both"),
        pytest.param(SHARED | DROPPING, id="drop-outs"),
        pytest.param(SHARED | SPARSE | {"availability.dropout": 0.05}, id="sparse graph", marks=pytest.mark.slow),
        pytest.param(SHARED | DROPPING | {"simulation.workers": 2}, id="Ray", marks=pytest.mark.slow),
    ],
)
def test_real_masks_give_the_same_model_bit_for_bit(tmp_path, changes):
    skipped = run_tiny(tmp_path / "skipped", changes | {"simulation.workers": 0})
    real = run_tiny(tmp_path / "real", changes | REAL)
    assert torch.equal(weights_of(real.model), weights_of(skipped.model))
    updates = [entry["updates"] for entry in real.history]
    assert updates == [entry["updates"] for entry in skipped.history]
    assert any(updates)
    assert real.guarantees == skipped.guarantees
    if "privacy.secure_aggregation.dropouts" in changes:
        assert {0, 9} <= set(updates), "some rounds must be lost, and some recovered"


def moved(folder, changes):
    """By one round."""
    start = run_tiny(folder / "start", changes | {"server.rounds": 1, "server.learning_rate": 1e-30})
    return weights_of(run_tiny(folder / "end", changes | {"server.rounds": 1}).model) - weights_of(start.model)


def test_without_noise_a_round_is_the_plain_aggregators(tmp_path):
    quiet = SHARED | {"privacy.task_global.noise_multiplier": 0.0, "client.learning_rate": 30.0}
    plain = moved(tmp_path / "plain", quiet | {"privacy.secure_aggregation": False})
    assert plain.norm() > 0.5
    torch.testing.assert_close(moved(tmp_path / "shared", quiet | REAL), plain, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "deviation"),
    [
        (SHARED | {"privacy.task_global.noise_multiplier": 20.0}, 20 * 0.1 / 4),
        (GLOBAL | {"privacy.global.noise_multiplier": 20.0}, 20 * 0.3),
    ],
)
def test_the_fewest_honest_clients_add_up_to_the_whole_noise(tmp_path, changes, deviation):
    mean = moved(tmp_path, WIDE | changes | REAL)
    assert float(mean.std()) * 10 == pytest.approx(deviation * math.sqrt(10 / HONEST), rel=0.015)


def test_a_round_with_too_few_left_changes_nothing_and_stays_charged(tmp_path, caplog):
    changes = SHARED | DROPPING | REAL | {"server.optimizer": "adam", "evaluation": {"clients": 2, "every": 1}}
    history = run_tiny(tmp_path, changes).history
    losses = [entry["loss"]["meta"] for entry in history]
    assert [now == before for before, now in pairwise(losses)] == [not entry["updates"] for entry in history[1:]]
    assert "has no sum" in caplog.text
    assert sum(each.participations for each in read_spending(tmp_path / "ledger.sqlite")) == 10 * len(history)


def test_a_cohort_too_small_for_a_sum_is_never_charged(tmp_path):
    changes = {"availability.online": 0.5, "server.rounds": 20, "client.max_participations": 20}
    sizes = {len(entry["cohort"]) for entry in run_tiny(tmp_path, SHARED | REAL | changes).history}
    assert sizes == {0, 9, 10}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"server.cohort": 2}, "a cohort of 2 is too small for secure aggregation"),
        ({"privacy.secure_aggregation": {"dropouts": 0.4, "colluders": 0.3}}, "after 4 drop-outs and 3 colluders"),
        ({"client.steps": 2}, "client.steps is 2, and task-global noise can be shared for one step only"),
        ({"client.optimizer": "adam"}, "client.optimizer must be plain sgd"),
        ({"client.optimizer_options.momentum": 0.9}, "client.optimizer must be plain sgd"),
        ({"client.adafest": {}}, "client.adafest sends some rows"),
        ({"client.embedding_rows": 5}, "client.embedding_rows sends some rows"),
        ({"privacy.protect": ["task_global", "local"]}, "Local privacy trusts no other client"),
        ({"privacy.protect": []}, r"privacy.protect is \[\]"),
        (GLOBAL | {"privacy.global.adaptive": {}}, "reads the length of each update"),
        ({"availability.dropout": 0.4}, "needs 9 clients of a cohort of 10"),
        ({"privacy.secure_aggregation": "yes"}, "it must be true, false or a table"),
        ({"privacy.secure_aggregation.dropout": 0.2}, "did you mean"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, changes, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        fedmeta.run(shared(changes), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_automatic_weighting_falls_back_to_equal_weights(tmp_path):
    auto, equal = (run_tiny(tmp_path / each, SHARED | {"server.weighting": each}) for each in ("auto", "equal"))
    assert torch.equal(weights_of(auto.model), weights_of(equal.model))


def test_adafest_works_with_its_own_noise_under_shared_global_noise(tmp_path):
    result = run_tiny(tmp_path, BOTH | REAL | {"client.adafest": {}})
    assert result.metrics["client_updates"] == 30
    assert result.guarantees.task_global.assumes is None
    assert result.guarantees.global_.assumes is not None


def test_the_server_bounds_a_sum_that_a_dishonest_client_has_blown_up(tmp_path, monkeypatch):
    quiet = GLOBAL | {"privacy.global.noise_multiplier": 0.0}
    monkeypatch.setattr(SharedGaussian, "share", lambda self, total, stream: torch.full(total.shape, 2**27).int())
    # Ten clips of 0.3, with the fourfold room that the server always leaves, over a cohort of ten.
    assert float(moved(tmp_path, quiet).norm()) == pytest.approx(4 * 0.3, rel=1e-3)


def test_where_few_are_online_the_plan_stops_before_the_clients_with_budget_run_short(tmp_path):
    changes = SHARED | {"data.clients": 250, "availability.online": 0.1, "server.rounds": None}
    forecast = fedmeta.plan(shared(changes))
    assert run_tiny(tmp_path, changes).metrics["client_updates"] == pytest.approx(forecast.client_updates, rel=0.1)
