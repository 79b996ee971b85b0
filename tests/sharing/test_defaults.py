import pytest

import fedmeta
from fedmeta.runs.preparation import prepare
from tests.support import chatter, own_file


def chosen(overrides):
    scenario = {"data": {"clients": 600, "vocabulary": 60}, "privacy": {"secure_aggregation": True}}
    scenario["data"] |= {"validation_fraction": 0.0, "test_fraction": 0.0, "min_records": 0}
    preparation = prepare(fedmeta.load_scenario(scenario, {"privacy.task_global.noise_multiplier": 2.0} | overrides))
    client, server = preparation.scenario.client, preparation.scenario.server
    return preparation.budgets.rounds, server.cohort, client.max_participations, client.batch_size


@pytest.mark.parametrize(
    ("given", "rounds_cohort_participations_batch"),
    [
        ({}, (40, 600, 40, 13)),
        ({"data.clients": 9, "client.nominal_records": 600}, (40, 9, 40, 120)),
        ({"client.nominal_records": 4}, (40, 120, 8, 4)),
        ({"client.nominal_records": 100_000}, (40, 600, 40, 2500)),
        ({"server.rounds": 96}, (96, 600, 96, 6)),
        ({"server.cohort": 200}, (39, 200, 13, 40)),
        ({"server.cohort": 20}, (240, 20, 8, 64)),
        ({"client.max_participations": 4}, (40, 60, 4, 64)),
        ({"client.batch_size": 64}, (40, 120, 8, 64)),
        ({"availability.online": 0.5}, (39, 240, 16, 32)),
        ({"server.quorum": 500, "client.batch_size": 64}, (39, 500, 33, 64)),
        ({"server.rounds": 2_000_000, "data.clients": 9}, (1_000_000, 9, 1_000_000, 1)),
        ({"privacy.protect": ["global"]}, (40, 120, 8, 64)),
    ],
    ids=str,
)
@pytest.mark.slow
def test_what_is_left_out_fits_what_is_given(given, rounds_cohort_participations_batch):
    assert chosen(given) == rounds_cohort_participations_batch


@pytest.mark.slow
def test_more_noise_gets_more_passes_over_a_large_federation_and_a_lower_rate_in_a_small_one():
    def scenario_at(multiplier, nominal):
        changes = {"data.clients": 1000, "data.vocabulary": 60, "client.nominal_records": nominal}
        privacy = {"secure_aggregation": True, "task_global": {"noise_multiplier": multiplier}}
        return prepare(fedmeta.load_scenario({"privacy": privacy}, changes)).scenario

    assert scenario_at(5.0, 5000).client.batch_size == pytest.approx(8 * scenario_at(1.0, 5000).client.batch_size, 0.02)
    tight, loose = scenario_at(8.0, 64), scenario_at(2.0, 64)
    assert tight.server.learning_rate == pytest.approx(loose.server.learning_rate / 2, rel=0.01)
    assert (tight.server.optimizer, tight.model.warm_start) == ("adam", True)


def test_no_default_depends_on_a_private_count(tmp_path):
    def resolved(records):
        data = own_file(tmp_path / "rows.jsonl", chatter(clients=60, records=records))
        return prepare(fedmeta.load_scenario({"privacy": {"secure_aggregation": True}}, data)).scenario

    assert resolved(10) == resolved(200)
