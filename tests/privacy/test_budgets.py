from dataclasses import replace

import pytest

from fedmeta.privacy.guarantees import Guarantee
from tests.privacy.plans import budgets, noise
from tests.privacy.reference import EPSILON_OF_4_STEPS, EPSILON_OF_8_STEPS, gaussian_epsilon, tightly_above


@pytest.mark.parametrize("tables", [{}, {"task_global": noise(0.0), "local": noise(0.0), "global_": noise(0.0)}])
def test_without_noise_nothing_is_guaranteed(tables):
    plan = budgets(**tables)
    assert [guarantee for _, guarantee in plan.guarantees().items()] == [Guarantee()] * 3
    assert plan.spend("ann", 1, 1) == (None, None, None)


def test_a_client_in_two_rounds_has_the_epsilon_of_both_together():
    plan = budgets(task_global=noise(1.0), participations=2)
    guarantee = plan.guarantees().task_global
    assert guarantee.epsilon == tightly_above(EPSILON_OF_8_STEPS)
    assert (guarantee.delta, guarantee.basis, guarantee.accountant) == (1e-3, "mechanism", "pld")
    spent = [plan.spend("ann", used, 4).task_global for used in range(3)]
    assert spent == [0, tightly_above(EPSILON_OF_4_STEPS), guarantee.epsilon]


@pytest.mark.parametrize(
    ("table", "name", "neighbours"),
    [("task_global", "task_global", "record_added_or_removed"), ("global_", "global", "client_contributes_nothing")],
)
def test_task_global_and_global_imply_no_other_guarantee(table, name, neighbours):
    guarantees = budgets(**{table: noise(1.0)}).guarantees()
    assert {each: it.neighbours for each, it in guarantees.items() if it.epsilon is not None} == {name: neighbours}


def test_local_implies_the_other_two_at_its_own_epsilon_and_delta():
    plan = budgets(local=noise(2.0, delta=1e-5), participations=4)
    guarantees = [guarantee for _, guarantee in plan.guarantees().items()]
    assert [(each.epsilon, each.delta) for each in guarantees] == [(pytest.approx(gaussian_epsilon(1, 1e-5)), 1e-5)] * 3
    assert [(each.basis, each.neighbours) for each in guarantees] == [
        ("implied", "record_added_or_removed"),
        ("mechanism", "client_data_replaced"),
        ("implied", "client_data_replaced"),
    ]
    assert plan.spend("ann", 1, 3) == pytest.approx([gaussian_epsilon(2, 1e-5)] * 3)


def test_each_mechanism_that_is_on_reports_its_own_figure():
    plan = budgets(task_global=noise(1.0), local=noise(2.0, 1e-5), global_=noise(1.0), participations=2, rounds=4)
    assert [(each.basis, each.epsilon) for _, each in plan.guarantees().items()] == [
        ("mechanism", tightly_above(EPSILON_OF_8_STEPS)),
        ("mechanism", pytest.approx(gaussian_epsilon(2**0.5, 1e-5))),
        ("mechanism", tightly_above(EPSILON_OF_4_STEPS)),
    ]


def test_a_mechanism_without_noise_leaves_the_implied_guarantee():
    assert budgets(task_global=noise(0.0), local=noise(2.0)).guarantees().task_global.basis == "implied"


def test_the_global_budget_is_spent_by_rounds_whether_chosen_or_not():
    plan = budgets(global_=noise(1.0), rounds=8)
    assert plan.spend("ann", 0, 4).global_ == tightly_above(EPSILON_OF_4_STEPS)


def test_the_guarantee_is_that_of_the_worst_off_client():
    plan = budgets(task_global=noise(2.0), sizes={"large": 64, "small": 16, "huge": 640}, participations=1)
    assert plan.guarantees().task_global.epsilon == pytest.approx(gaussian_epsilon(1, 1e-3))
    assert plan.spend("large", 1, 1).task_global < plan.spend("small", 1, 1).task_global


def test_one_unprotected_client_voids_the_guarantee():
    plan = budgets(task_global=noise(1.0))
    mixed = replace(plan, calibrations={**plan.calibrations, "eve": budgets().calibrations["ann"]})
    assert mixed.guarantees().task_global == Guarantee()


def test_public_positions_weaken_the_neighbours():
    plan = budgets(task_global=noise(1.0), positions_are_public=True)
    assert plan.guarantees().task_global.neighbours == "record_replaced_by_blank"


@pytest.mark.parametrize(("seeded", "word"), [(True, "seeded"), (False, "secret")])
def test_the_guarantees_say_whether_the_noise_can_be_redrawn(seeded, word):
    assert budgets(task_global=noise(1.0), seeded=seeded).guarantees().noise == word
