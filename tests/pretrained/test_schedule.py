"""The defaults that follow from the roster, when a record is costly."""

from types import SimpleNamespace

import pytest

import fedmeta
from fedmeta.runs.budgeting import affordable_rounds
from fedmeta.runs.schedule import with_schedule

PRIVACY = {
    "shared": {"secure_aggregation": True},
    "own": {},
    "none": {"protect": []},
    "global": {"protect": ["global"]},
    "local": {"protect": ["local"]},
}


def scheduled(privacy, clients, size, changes=None):
    """The rounds, the cohort, the batch and the participations."""
    tables = {"model": {"pretrained": "some/one"}, "privacy": PRIVACY[privacy], "client": {"nominal_records": size}}
    scenario, sizes = fedmeta.load_scenario(tables, changes).resolved(), dict.fromkeys(map(str, range(clients)), size)
    scenario = with_schedule(scenario, SimpleNamespace(public_text=None), sizes, None)
    server, client = scenario.server, scenario.client
    affordable = affordable_rounds(scenario, clients, client.max_participations)
    return min(server.rounds or affordable, affordable), server.cohort, client.batch_size, client.max_participations


@pytest.mark.parametrize("privacy", PRIVACY)
@pytest.mark.parametrize(("clients", "size"), [(4000, 64), (10_000, 100), (200_000, 20), (10, 20_000), (100, 1000)])
def test_a_large_federation_samples_about_the_same_number_of_records(privacy, clients, size):
    rounds, cohort, batch, _ = scheduled(privacy, clients, size)
    assert rounds == 40
    assert rounds * cohort * batch == pytest.approx(64_000, rel=0.25)


def test_the_run_without_privacy_is_the_same_run_as_with_shared_noise():
    assert scheduled("none", 4000, 64) == scheduled("shared", 4000, 64)


@pytest.mark.parametrize("privacy", ["global", "local"])
def test_every_client_has_a_turn_where_whole_updates_are_noised(privacy):
    assert scheduled(privacy, 10_000, 100)[:2] == (40, 250)


def test_participations_that_are_given_train_every_client():
    rounds, cohort, _, participations = scheduled("shared", 4000, 64, {"client.max_participations": 2})
    assert (rounds * cohort, participations) == (8000, 2)
