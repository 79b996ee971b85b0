import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import pytest
from dp_accounting import get_epsilon_gaussian
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmeta.errors import InputError
from fedmeta.privacy.ledger import FORMAT_VERSION, BudgetExceededError, Ledger, read_spending
from tests.privacy.plans import SIZES, budgets, noise
from tests.privacy.reference import EPSILON_OF_4_STEPS, EPSILON_OF_8_STEPS, tightly_above

PLAN = budgets(task_global=noise(1.0), participations=2, rounds=4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.sqlite"


@pytest.fixture
def ledger(path):
    with closing(Ledger.create(path, PLAN)) as ledger:
        yield ledger


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def charges(path):
    return run_sql(path, "SELECT round, client FROM charges ORDER BY round, client")


def test_a_charge_is_on_disk_when_it_returns(ledger, path):
    ledger.charge(1, ["bob", "ann"])
    assert charges(path) == [(1, "ann"), (1, "bob")]
    assert ledger.cohort_of(1) == ["bob", "ann"]


def test_spending_composes_over_a_clients_rounds(ledger, path):
    for round_, cohort in enumerate([["bob"], ["bob"], ["ann"]], 1):
        ledger.charge(round_, cohort)
    once, twice = tightly_above(EPSILON_OF_4_STEPS), tightly_above(EPSILON_OF_8_STEPS)
    assert read_spending(path) == [("bob", 2, (twice, None, None)), ("ann", 1, (once, None, None))]
    assert [ledger.highest_spend(round_).task_global for round_ in (1, 2, 3)] == [once, twice, twice]


def test_empty_rounds_spend_the_global_budget_of_clients_chosen_earlier(path):
    with closing(Ledger.create(path, budgets(global_=noise(1.0), rounds=8))) as ledger:
        for round_, cohort in enumerate([["ann"], [], [], []], 1):
            ledger.charge(round_, cohort)
    assert read_spending(path) == [("ann", 1, (None, None, tightly_above(EPSILON_OF_4_STEPS)))]


def test_one_spent_client_refuses_the_whole_round(ledger, path):
    ledger.charge(1, ["ann"])
    ledger.charge(2, ["ann"])
    with pytest.raises(BudgetExceededError, match="'ann'"):
        ledger.charge(3, ["bob", "ann", "cat"])
    assert charges(path) == [(1, "ann"), (2, "ann")]
    ledger.charge(3, ["bob"])
    assert Counter(ledger.charged_clients()) == {"ann": 2, "bob": 1}


@pytest.mark.parametrize(("cohort", "error"), [(["ann", "ann"], BudgetExceededError), (["ann", "eve"], KeyError)])
def test_a_repeated_or_unknown_client_charges_nothing(ledger, cohort, error):
    with pytest.raises(error):
        ledger.charge(1, cohort)
    assert (ledger.rounds_charged(), Counter(ledger.charged_clients())) == (0, {})


@pytest.mark.parametrize(("charged", "round_"), [(1, 1), (1, 3), (4, 5)], ids=["again", "skipping", "unplanned"])
def test_only_the_next_planned_round_can_be_charged(ledger, charged, round_):
    for earlier in range(1, charged + 1):
        ledger.charge(earlier, [])
    with pytest.raises(BudgetExceededError):
        ledger.charge(round_, ["ann"])
    assert (ledger.rounds_charged(), Counter(ledger.charged_clients())) == (charged, {})


def test_reopening_refunds_nothing(ledger, path):
    ledger.charge(1, ["ann"])
    ledger.charge(2, ["ann"])
    ledger.close()
    with closing(Ledger.reopen(path, PLAN)) as reopened, pytest.raises(BudgetExceededError, match="'ann'"):
        reopened.charge(3, ["ann"])


def test_two_connections_cannot_both_charge_a_round(ledger, path):
    barrier = Barrier(2, timeout=60)

    def charge_every_round(client):
        won = []
        with closing(Ledger.reopen(path, PLAN)) as own:
            for round_ in range(1, 5):
                barrier.wait()
                try:
                    own.charge(round_, [client])
                except BudgetExceededError:
                    continue
                won.append((round_, client))
        return won

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(charge_every_round, ["ann", "bob"])
    assert sorted(first + second) == charges(path)
    assert [round_ for round_, _ in charges(path)] == [1, 2, 3, 4]
    assert Counter(ledger.charged_clients()) == {"ann": 2, "bob": 2}


CHARGE_AND_DIE = """
import os, pathlib, signal, sys
from fedmeta.privacy.ledger import Ledger
from tests.privacy.plans import budgets

ledger = Ledger.create(pathlib.Path(sys.argv[1]), budgets())
ledger.charge(1, ["ann"])
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_charge_survives_the_process_being_killed(path):
    child = subprocess.run([sys.executable, "-c", CHARGE_AND_DIE, path], cwd=Path(__file__).parents[2], check=False)
    assert child.returncode == -signal.SIGKILL
    with closing(Ledger.reopen(path, budgets())) as reopened:
        assert Counter(reopened.charged_clients()) == {"ann": 1}


def test_creating_never_overwrites_a_ledger(ledger, path):
    ledger.charge(1, ["ann"])
    with pytest.raises(FileExistsError):
        Ledger.create(path, PLAN)
    assert charges(path) == [(1, "ann")]


def test_a_missing_ledger_is_not_started_afresh(path):
    with pytest.raises(InputError, match="missing"):
        Ledger.reopen(path, PLAN)
    assert not path.exists()


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 500),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-4096]),
    "page zeroed": lambda path: path.write_bytes(path.read_bytes()[:-4096] + bytes(4096)),
    "table dropped": lambda path: run_sql(path, "DROP TABLE charges"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_ledger_is_refused_and_left_as_it_is(ledger, path, damage):
    ledger.charge(1, ["ann"])
    ledger.close()
    DAMAGE[damage](path)
    before = path.read_bytes()
    with pytest.raises(InputError, match="is damaged"):
        Ledger.reopen(path, PLAN)
    with pytest.raises(InputError, match="is damaged"):
        read_spending(path)
    assert path.read_bytes() == before


def test_a_ledger_of_a_newer_format_is_refused(ledger, path):
    run_sql(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(InputError, match="needs a newer fedmeta"):
        Ledger.reopen(path, PLAN)


@pytest.mark.parametrize(
    "change", [{"task_global": noise(0.5)}, {"task_global": noise(1.0, 1e-5)}, {"participations": 3}, {"seeded": True}]
)
def test_a_ledger_cannot_go_on_under_other_budgets(ledger, path, change):
    with pytest.raises(InputError, match="other budgets"):
        Ledger.reopen(path, budgets(**{"task_global": noise(1.0), "participations": 2, "rounds": 4, **change}))


def test_a_ledger_that_lacks_rounds_known_to_have_run_is_refused(ledger):
    ledger.charge(1, ["ann"])
    ledger.require_rounds(1)
    with pytest.raises(InputError, match="old copy"):
        ledger.require_rounds(2)


def test_a_redo_is_a_second_participation_in_the_same_round(ledger, path):
    ledger.charge(1, ["ann", "bob"])
    ledger.charge_redo(1, "ann")
    assert charges(path) == [(1, "ann"), (1, "ann"), (1, "bob")]
    assert ledger.cohort_of(1) == ["ann", "bob"]
    assert ledger.highest_spend(1).task_global == tightly_above(EPSILON_OF_8_STEPS)


CLIENTS = st.sampled_from(list(SIZES))
ACTIONS = st.one_of(
    st.tuples(st.just("charge"), st.sampled_from([1, 1, 1, 0, 2]), st.lists(CLIENTS, max_size=3)),
    st.tuples(st.just("redo"), st.sampled_from([0, 0, 0, -1, 1]), CLIENTS),
    st.tuples(st.just("reopen"), st.just(0), st.none()),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(ACTIONS, min_size=8, max_size=25))
@pytest.mark.slow
def test_any_history_of_charges_equals_a_plain_list_and_keeps_the_budget(tmp_path_factory, actions):
    plan = budgets(local=noise(2.0), participations=3, rounds=6)
    path, listed, rounds = tmp_path_factory.mktemp("ledger") / "ledger.sqlite", [], 0
    ledger = Ledger.create(path, plan)
    for action, ahead, who in actions:
        round_, used = rounds + ahead, Counter(client for _, client in listed)
        if action == "reopen":
            ledger.close()
            ledger = Ledger.reopen(path, plan)
        elif action == "charge" and ahead == 1 and round_ <= 6 and all(who.count(c) == 1 and used[c] < 3 for c in who):
            ledger.charge(round_, who)
            listed, rounds = listed + [(round_, client) for client in who], round_
        elif action == "redo" and ahead == 0 and (round_, who) in listed and used[who] < 3:
            ledger.charge_redo(round_, who)
            listed.append((round_, who))
        else:
            with pytest.raises(BudgetExceededError):
                (ledger.charge if action == "charge" else ledger.charge_redo)(round_, who)
        assert (ledger.rounds_charged(), charges(path)) == (rounds, sorted(listed))

    def epsilon(participations):
        return pytest.approx(get_epsilon_gaussian(2.0 / participations**0.5, 1e-3) if participations else 0)

    assert list(ledger.charged_clients()) == [client for _, client in listed]
    for round_ in range(1, rounds + 1):
        used = Counter(client for when, client in listed if when <= round_)
        assert ledger.highest_spend(round_).local == epsilon(max(used.values(), default=0))
    ledger.close()
    for client, participations, spend in read_spending(path):
        assert participations == sum(each == client for _, each in listed)
        assert epsilon(participations) == spend.local <= plan.guarantees().local.epsilon
