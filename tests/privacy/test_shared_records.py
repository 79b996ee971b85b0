"""A person who is at several clients takes part in the releases of all of them."""

from dataclasses import replace

import pytest
from dp_accounting import get_epsilon_gaussian
from dp_accounting.pld import PLDAccountant

import fedmeta
from fedmeta.runs.preparation import prepare
from fedmeta.runs.tasks import federation_of
from fedmeta.studies.auditing.client_games import TaskGlobalGame
from tests.support import budget, tiny


def budgets_for(clients_per_record, changes):
    scenario = tiny(changes)
    return prepare(scenario, replace(federation_of(scenario), clients_per_record=clients_per_record)).budgets


def shared_patient(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text("client,patient,text\n" + "".join(f"site{i},p{i},own words\nsite{i},ann,more\n" for i in range(20)))
    data = {"source": str(path), "clients": None, "records": None, "public": str(tmp_path / "public.txt")}
    (tmp_path / "public.txt").write_text("some public words")
    return {"data": data | {"record_column": "patient", "record_scope": "federation"}}


def test_the_noise_keeps_the_budget_for_any_three_clients_together():
    roster = federation_of(tiny()).training
    sizes = {client: (8, 20, 200)[index % 3] for index, client in enumerate(roster)}
    budgets = budgets_for(3, budget("task_global", 2.0) | {"client.nominal_records": sizes})
    stated = budgets.guarantees().task_global
    assert 1.99 < stated.epsilon <= 2
    assert budgets.spend(roster[0], 1, 1).task_global == stated.epsilon

    def together(clients):
        accountant = PLDAccountant(value_discretization_interval=1e-3)
        for client in clients:
            accountant.compose(budgets.calibrations[client].task_global_event(1).dp_event())
        return accountant.get_epsilon(stated.delta)

    assert together(roster[:3]) < together(roster[:9:3]) == pytest.approx(stated.epsilon, abs=0.005)


def test_local_privacy_implies_less_for_a_person_than_for_one_client():
    budgets = budgets_for(4, {"privacy.protect": ["local"]})
    stated = budgets.guarantees()
    assert stated.local.epsilon == stated.global_.epsilon == pytest.approx(get_epsilon_gaussian(3.0, 1e-5))
    assert stated.task_global.epsilon == pytest.approx(get_epsilon_gaussian(3.0 / 4**0.5, 1e-5))
    assert budgets.spend(next(iter(budgets.calibrations)), 1, 1).task_global == stated.task_global.epsilon


@pytest.mark.parametrize("name", ["local", "global"])
def test_a_guarantee_for_whole_clients_is_refused_where_one_clients_people_blank_anothers_records(tmp_path, name):
    changes = shared_patient(tmp_path) | {"privacy.protect": [name]}

    assert fedmeta.plan(tiny(changes | {"data.max_clients_per_record": 20})).guarantees[name].epsilon
    with pytest.raises(fedmeta.InputError, match="one client's people decide"):
        fedmeta.plan(tiny(changes | {"data.max_clients_per_record": 3}))


def test_the_plan_and_the_audit_count_the_releases_that_the_guarantee_counts(tmp_path):
    scenario = tiny(budget("task_global", 2.0) | shared_patient(tmp_path) | {"data.max_clients_per_record": 3})
    preparation = prepare(scenario)
    (stated,) = preparation.guarantees.task_global.events
    assert stated.compositions == 3 * scenario.client.steps * scenario.client.max_participations
    assert TaskGlobalGame(preparation).claimed == stated
    assert fedmeta.plan(scenario).noise[0].event == stated
