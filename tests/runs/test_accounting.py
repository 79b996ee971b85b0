import json
import math

import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

from fedmeta.errors import InputError
from fedmeta.privacy.ledger import read_spending
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.observer import Observer
from fedmeta.runs.preparation import prepare
from fedmeta.simulation.pool import InProcessPool
from tests.support import WIDE, budget, chatter, own_file, run_tiny, tiny, weights_of


class Wiretap(InProcessPool):
    """Keeps what the server sends and what the clients answer."""

    def __init__(self, out, overrides):
        super().__init__()
        self.models, self.updates = [], []
        with open_run(prepare(tiny(overrides)), RunFolder(out)) as opened:
            self.result = opened.finish(self, Observer())
        self.privacy = json.loads((out / "privacy.json").read_text())

    def share(self, value):
        self.models.append(value.arrays["model"]["weights"])
        return value

    def map(self, method, calls, **options):
        for replies in super().map(method, calls, **options):
            self.updates += [np.concatenate([*map(np.ravel, each.body.arrays["update"].values())]) for each in replies]
            yield replies


def outsiders_epsilon(noise_multiplier, sample_rate, compositions):
    release = from_gaussian_mechanism(noise_multiplier, sampling_prob=sample_rate, value_discretization_interval=1e-3)
    return release.self_compose(compositions).get_epsilon_for_delta(1e-5)


def assert_accounted(guarantee, multiplier, rate, compositions):
    (event,) = guarantee["events"]
    assert event == {
        "noise_multiplier": pytest.approx(multiplier, rel=0.015),
        "sample_rate": rate,
        "compositions": compositions,
    }
    assert guarantee["epsilon"] == pytest.approx(outsiders_epsilon(**event), rel=0.01)
    assert 0.99 * guarantee["budget"] <= guarantee["epsilon"] <= guarantee["budget"]


@pytest.mark.parametrize("seed", [0, None])
def test_the_task_global_noise_in_real_updates_is_the_accounted_noise(tmp_path, seed):
    tap = Wiretap(tmp_path, WIDE | budget("task_global", 2.0) | {"client.max_participations": 3, "seed": seed})
    steps, clip, divisor = 2, 0.1, 4
    measured = np.std(tap.updates) * divisor / clip / math.sqrt(steps)
    assert_accounted(tap.privacy["task_global"], measured, rate=0.5, compositions=steps * 3)


def test_the_local_noise_in_real_updates_is_accounted_for_twice_the_clip(tmp_path):
    tap = Wiretap(
        tmp_path, WIDE | budget("local", 2.0) | {"privacy.protect": ["local"], "client.max_participations": 3}
    )
    assert_accounted(tap.privacy["local"], np.std(tap.updates) / (2 * 0.2), rate=1, compositions=3)
    for name in ("task_global", "global"):
        assert (tap.privacy[name]["basis"], tap.privacy[name]["epsilon"]) == (
            "implied",
            tap.privacy["local"]["epsilon"],
        )


def test_the_global_noise_in_the_real_model_is_the_accounted_noise(tmp_path):
    tap = Wiretap(tmp_path, WIDE | budget("global", 2.0) | {"privacy.protect": ["global"], "server.cohort": 8})
    rounds, clip, roster = 3, 0.3, tap.result.metrics["groups"]["training"]
    assert tap.result.history[0]["cohort"]
    measured = np.std(weights_of(tap.result.model).numpy() - tap.models[0]) * 8 / clip / math.sqrt(rounds)
    assert_accounted(tap.privacy["global"], measured, rate=8 / roster, compositions=rounds)


def test_clients_with_1_and_99_records_weigh_the_same_under_global_privacy(tmp_path):
    data = own_file(tmp_path / "rows.jsonl", {"small": ["red cat"], "large": ["blue dog runs"] * 99})
    public = own_file(tmp_path / "public.jsonl", chatter())["data.source"]
    data |= {"data.public_fraction": None, "data.public": public, "data.test_fraction": 0.0}
    privacy = {"privacy.protect": ["global"], "privacy.global": {"noise_multiplier": 0.0, "clip": 0.01}}
    tap = Wiretap(tmp_path / "run", data | privacy | {"server.rounds": 1, "client.batch_size": 8})
    first, second = (0.01 * update / np.linalg.norm(update) for update in tap.updates)
    move = weights_of(tap.result.model).numpy() - tap.models[0]
    np.testing.assert_allclose(move, (first + second) / 2, atol=1e-6)


def test_a_client_in_two_rounds_is_charged_for_both(tmp_path):
    result = run_tiny(tmp_path, {"client.max_participations": 2, "server.cohort": 1000})
    after_one, after_two = (pytest.approx(outsiders_epsilon(2.0, 0.5, steps), rel=0.01) for steps in (2, 4))
    assert [entry["epsilon"]["task_global"] for entry in result.history] == [after_one, after_two]
    assert result.guarantees["task_global"].epsilon == after_two
    spending = read_spending(tmp_path / "ledger.sqlite")
    assert len(spending) == result.metrics["groups"]["training"]
    assert all((each.participations, each.spend.task_global) == (2, after_two) for each in spending)


@pytest.mark.parametrize("overrides", [{"privacy.protect": []}, {"privacy.task_global.noise_multiplier": 0.0}])
def test_a_run_without_noise_claims_nothing(tmp_path, overrides):
    result = run_tiny(tmp_path, overrides)
    assert [(each.epsilon, each.basis) for _, each in result.guarantees.items()] == [(None, "none")] * 3
    assert set(result.history[-1]["epsilon"].values()) == {None}
    assert "This run is not private" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("overrides", "neighbours"),
    [
        ({}, "record_added_or_removed"),
        ({"evaluation.holdout": "records", "evaluation.records": 2}, "record_added_or_removed"),
        ({"data.max_records": 5}, "record_replaced_by_blank"),
        ({"client.nominal_records": "actual"}, "record_replaced_by_blank"),
    ],
)
def test_only_the_two_opt_ins_weaken_the_neighbours(overrides, neighbours):
    assert prepare(tiny(overrides)).guarantees["task_global"].neighbours == neighbours


def test_a_table_of_nominal_sizes_gives_one_event_for_each_and_the_worst_epsilon(tmp_path):
    sizes = {client: (8, 16)[i % 2] for i, client in enumerate(chatter())}
    preparation = prepare(tiny(own_file(tmp_path / "rows.jsonl", chatter()) | {"client.nominal_records": sizes}))
    assert all(each.batches.rate == 4 / sizes[client] for client, each in preparation.budgets.calibrations.items())
    guarantee = preparation.guarantees["task_global"]
    assert [event.sample_rate for event in guarantee.events] == [0.25, 0.5]
    assert guarantee.epsilon == pytest.approx(outsiders_epsilon(2.0, 0.5, 2), rel=0.01)


def test_a_table_that_leaves_a_client_out_is_refused():
    with pytest.raises(InputError, match="nominal_records has no size for"):
        prepare(tiny({"client.nominal_records": {"stranger": 8}}))


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        ({"privacy.task_global.delta": 0.01}, "delta is 0.01, which is not small"),
        (budget("task_global", 50.0) | {"client.batch_size": 8}, "epsilon is above 30"),
        ({"privacy.task_global.noise_multiplier": 0.0}, "guarantees nothing"),
    ],
)
def test_a_weak_guarantee_draws_a_warning(overrides, warning):
    assert not prepare(tiny()).warnings
    (given,) = prepare(tiny(overrides)).warnings
    assert warning in given
