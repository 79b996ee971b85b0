"""The real site app, in process, against a coordinator that asks for whatever it likes."""

import json
import math
import multiprocessing
import sqlite3
import sys
import tomllib
from contextlib import closing

import pytest
import torch
from dp_accounting import get_sigma_gaussian
from flwr.app import MessageType
from flwr.common.serde import message_to_proto
from opacus.accountants import PRVAccountant

from fedmeta import InputError
from fedmeta.client.app import FAILURE_TEXT
from fedmeta.deploy.site.costs import calibrated
from fedmeta.deploy.site.spending import spending
from fedmeta.privacy.lifetime import Bound, RefusalError
from fedmeta.privacy.site_ledger import SiteLedger
from fedmeta.protocol.internals import FIRST_NODE_ID, simulated_context
from fedmeta.protocol.plan import Plan
from fedmeta.protocol.study import read_acceptance
from fedmeta.tasks.next_word.task import NextWordTask
from tests.deploy.hospital import LOCAL, POLICY
from tests.deploy.plans import changed
from tests.deploy.processes import ROOT
from tests.support import weights_of


def by_multiplier(multiplier):
    return {"task_global.epsilon": None, "task_global.noise_multiplier": multiplier}


REFUSED = {
    "no privacy": ({"task_global": None}, "would come to no bound"),
    "no noise": (by_multiplier(0.0), "would come to no bound"),
    "little noise": (by_multiplier(0.01), "the lifetime budget is epsilon 5"),
    "a large epsilon": ({"task_global.epsilon": 5.001}, "would come to epsilon 5.001"),
    "a large delta": ({"task_global.delta": 0.01}, "delta 0.01"),
    "weak local privacy alone": ({"task_global": None, "local": LOCAL | {"epsilon": 6.0}}, "epsilon 6"),
    "a seed": ({"seed": 0}, "seed"),
    "a sampling rate": ({"training.nominal_records": 10**9}, "nominal_records"),
    "no study": ({"study": None}, "names no study"),
    "a path for a study": ({"study": "../keys"}, "should match pattern"),
    "an unlisted optimizer": ({"training.optimizer": "this:s"}, "'this:s' is not in allow.optimizers"),
    "an unlisted clipping rule": ({"training.clipping": "this:s"}, "'this:s' is not in allow.clipping_rules"),
    "an unlisted model": ({"task.model": {"name": "this:s"}}, "'this:s' is not in allow.models"),
    "a wide model": ({"task.model.hidden": 8192}, "limits.width"),
    "a deep model": ({"task.model.layers": 32}, "limits.layers"),
    "a large model": ({"task.model.hidden": 1024, "task.model.layers": 8}, "limits.parameters"),
    "endless steps": ({"training.steps": 10**6}, "limits.steps"),
    "endless participations": ({"training.max_participations": 10**6}, "limits.participations"),
    "a huge batch": ({"training.batch_size": 10**400}, "limits.batch_size"),
    "many windows": ({"training.windows": 256}, "limits.windows"),
    "huge options": ({"training.optimizer_options": {"x": "x" * 10**6}}, "characters"),
    "a smaller vocabulary": ({"task.vocabulary": 4}, "vocabulary is 4"),
    "another window": ({"task.window": 1024}, "window is 1024"),
    "another unknown token": ({"task.unknown_id": 3}, "unknown token is 3"),
    "another tokenizer": ({"tokenizer": "0" * 64}, "tokenizer is '000"),
    "another task": ({"task": {"kind": "quadratic", "dimension": 4}}, "holds text"),
}


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("kind", [MessageType.QUERY, MessageType.TRAIN, MessageType.EVALUATE])
@pytest.mark.slow
def test_a_plan_outside_the_policy_is_refused_before_anything_is_built_or_reserved(
    hospital, caplog, monkeypatch, case, kind
):
    site, (changes, reason) = hospital(), REFUSED[case]
    monkeypatch.setattr(NextWordTask, "build_model", lambda task: pytest.fail("a model was built"))
    assert not site.trains(changes, kind=kind)
    assert reason in caplog.text or (kind == MessageType.EVALUATE and "has not accepted" in caplog.text)
    assert spending(site.path) == []
    assert "this" not in sys.modules


def test_the_site_calibrates_fresh_noise_from_its_own_nominal_size(hospital):
    site = hospital({"data.nominal_records": 4}, patients=2)
    first, second = site.update(None, 1), site.update(None, 2)
    deviation = get_sigma_gaussian(2.0, 1e-5) * math.sqrt(2) * 0.1 / 4
    assert first.std() == pytest.approx(deviation, rel=0.02)
    assert abs(torch.corrcoef(torch.stack([first, second]))[0, 1]) < 0.03
    twin = hospital({"data.nominal_records": 4}, "twin", patients=2).update(None, 1)
    assert abs(torch.corrcoef(torch.stack([first, twin]))[0, 1]) < 0.03


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_the_reservation_covers_every_step_of_every_participation(study):
    plan = changed(study.plan, by_multiplier(1.5) | {"training.steps": 5, "training.max_participations": 3})
    _, cost = calibrated(plan, 32)
    reference = PRVAccountant()
    reference.history = [(1.5, 8 / 32, 15)]
    assert cost["task_global"] == (pytest.approx(reference.get_epsilon(1e-5), abs=0.02), 1e-5)


def test_replays_and_extra_rounds_are_refused_across_restarts(hospital):
    site = hospital()
    assert site.trains(round_=7)
    site.restart()
    assert [site.trains(round_=round_) for round_ in (7, 0, 2**62, 3, 4)] == [False, False, False, True, False]
    assert sorted(site.site.ledger.rounds("first")) == [3, 7]


@pytest.mark.parametrize(
    "changes", [{"task_global.epsilon": 2.5}, {"training.max_participations": 3}, {"training.steps": 2}]
)
def test_an_accepted_plan_is_fixed(hospital, caplog, changes):
    site = hospital()
    assert read_acceptance(site.ask(kind=MessageType.QUERY)) == 8
    assert not site.trains(changes)
    assert "which is fixed" in caplog.text
    site.write_policy({"data.nominal_records": 80})
    site.restart()
    assert read_acceptance(site.ask(kind=MessageType.QUERY)) == 8


@pytest.mark.parametrize(
    ("cap", "costs", "accepted"),
    [
        ({"epsilon": 0.3, "delta": 1e-4}, [(0.1, 1e-5), (0.3, 1e-5), (0.2, 1e-5), (0.001, 1e-9)], [1, 0, 1, 0]),
        ({"epsilon": 9.0, "delta": 2e-5}, [(1.0, 1e-5), (1.0, 1e-5), (1.0, 1e-9)], [1, 1, 0]),
    ],
)
def test_whole_budgets_are_reserved_and_epsilons_and_deltas_add(hospital, cap, costs, accepted):
    site = hospital({"budget.task_global": cap})
    offers = (
        {"study": f"study-{index}", "task_global.epsilon": epsilon, "task_global.delta": delta}
        for index, (epsilon, delta) in enumerate(costs)
    )
    assert [site.trains(offer, kind=MessageType.QUERY) for offer in offers] == accepted


def test_a_local_study_charges_both_budgets_and_a_local_budget_demands_local_privacy(hospital):
    site = hospital({"budget.local": {"epsilon": 9.0, "delta": 1e-4}})
    assert not site.trains()
    only_local = [{"study": name, "task_global": None, "local": LOCAL} for name in "abc"]
    assert [site.trains(each) for each in only_local] == [True, True, False]
    assert spending(site.path)[0].study.reserved == {"task_global": Bound(2.0, 1e-5), "local": Bound(2.0, 1e-5)}


def test_an_unprotected_past_leaves_no_budget(hospital):
    site = hospital({"budget": {}, "trust_coordinator": True})
    assert site.trains({"study": "open", "task_global": None})
    site.write_policy()
    site.restart()
    assert not site.trains()


def test_demands_approved_plans_and_a_count_of_studies_narrow_what_is_accepted(hospital, study):
    other = {"study": "other", "task_global.epsilon": 2.5}
    assert hospital(name="open").trains(other)
    for name, policy in {
        "demanding": {"demand": {"task_global": {"epsilon": 2.0, "delta": 1e-5}}},
        "approving": {"allow": {"plans": [study.plan.digest().upper()]}},
        "counting": {"limits": {"studies": 1}},
    }.items():
        site = hospital(policy, name)
        assert site.trains()
        assert not site.trains(other)


def test_a_plans_hash_ignores_its_spelling_alone(study):
    spaced = json.dumps(json.loads(study.plan.model_dump_json()), indent=2, sort_keys=True)
    assert Plan.model_validate_json(spaced).digest() == study.plan.digest()
    assert Plan.model_validate_json(changed(study.plan, {"task_global.clip": 0.2})).digest() != study.plan.digest()


def test_a_listed_plug_in_is_used(hospital):
    assert hospital({"allow": {"optimizers": ["torch.optim:RMSprop"]}}).trains(
        {"training.optimizer": "torch.optim:RMSprop"}
    )


def factory(vocabulary, width=4):
    return torch.nn.Sequential(torch.nn.Embedding(vocabulary, width), torch.nn.Linear(width, vocabulary))


def test_a_listed_model_trains_and_its_options_need_an_approved_plan(hospital, caplog, study):
    name = f"{__name__}:factory"
    site, plain = hospital({"allow": {"models": [name]}}), {"task.model": {"name": name}}
    assert not site.trains({"task.model": {"name": name, "options": {"width": 10**9}}})
    assert "must be in allow.plans" in caplog.text
    weights = weights_of(factory(study.vocabulary.size))
    assert site.trains(plain, weights=weights)
    assert site.trains(plain, weights=weights, kind=MessageType.EVALUATE)
    assert "once personalized" in site.site.personalize("first")


def test_a_model_of_ones_own_gets_the_records_one_at_a_time(hospital, study, monkeypatch):
    real, batches = torch.tensor([study.vocabulary.start_id, 2, 3, 4, 5]), []

    def watched(vocabulary):
        # The model's trials on made-up rows are no concern here.
        model = factory(vocabulary)
        model.register_forward_pre_hook(lambda _, given: batches.append(int((given[0] == real).all(1).sum())))
        return model

    monkeypatch.setitem(globals(), "watched", watched)
    name, weights = f"{__name__}:watched", weights_of(factory(study.vocabulary.size))
    assert hospital({"allow": {"models": [name]}}).trains({"task.model": {"name": name}}, weights=weights)
    assert [records for records in batches if records] == [1] * 8


@pytest.mark.parametrize("weight", [math.nan, 1e30])
@pytest.mark.parametrize("changes", [{}, {"task_global": None, "local": LOCAL}], ids=["task-global", "local"])
def test_hostile_weights_give_the_same_kind_of_reply_whatever_the_records(hospital, weight, changes):
    shapes = []
    for patients in (1, 300):
        site = hospital(name=f"site-{patients}", patients=patients)
        content = site.ask(changes, weights=torch.full([site.parameters], weight)).content
        shapes.append({key: {name: array.shape for name, array in record.items()} for key, record in content.items()})
    assert shapes[0] == shapes[1]
    assert list(shapes[0]) == ["update"]


def test_a_patients_rows_are_one_record_and_a_fixed_number_is_held_back(hospital):
    assert [len(part) for part in hospital().site.records] == [8, 2]
    rows = {"data": {"file": "notes.jsonl", "one_row_per_person": True, "nominal_records": 8, "window": 5}}
    with pytest.raises(InputError, match="one_row_per_person = true, but 3 rows share"):
        hospital(rows, "rows")


@pytest.mark.parametrize("kind", [MessageType.QUERY, MessageType.TRAIN])
def test_a_loaders_error_reaches_the_server_as_fixed_text_and_stays_in_the_log(hospital, caplog, kind):
    site = hospital()
    reply = site.ask_a_stock_node(lambda context: int("my diagnosis"), kind=kind)
    assert len(spending(site.path)) == (kind == MessageType.TRAIN)
    assert reply.error.reason == FAILURE_TEXT
    assert b"diagnosis" not in message_to_proto(reply).SerializeToString()
    assert "my diagnosis" in caplog.text


def charge_many(path, start, results):
    start.wait()
    for round_ in range(1, 61):
        try:
            SiteLedger(path).charge("first", round_)
            results.put(round_)
        except RefusalError:
            results.put(None)


def test_runners_that_share_a_ledger_cannot_overspend(hospital):
    site = hospital()
    assert site.trains({"training.max_participations": 40}, kind=MessageType.QUERY)
    processes = multiprocessing.get_context("fork")
    arguments = (site.site.ledger.path, processes.Barrier(3), results := processes.Queue())
    runners = [processes.Process(target=charge_many, args=arguments) for _ in range(3)]
    for runner in runners:
        runner.start()
    granted = [round_ for _ in range(3 * 60) if (round_ := results.get(timeout=60))]
    for runner in runners:
        runner.join()
    assert sorted(granted) == sorted(site.site.ledger.rounds("first")) == list(range(1, 41))


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return damage


DAMAGE = {
    "missing": (lambda path: path.unlink(), "is missing"),
    "empty": (lambda path: path.write_bytes(b""), "is damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
    "a lost charge": (execute("DELETE FROM charges"), "checksum"),
    "a changed figure": (execute("UPDATE studies SET task_global_epsilon = 0"), "checksum"),
    "a later format": (execute("PRAGMA user_version = 3"), "newer fedmeta"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_ledger_stops_a_site_and_never_starts_afresh(hospital, fedmeta_in, case):
    site, (damage, complaint) = hospital(), DAMAGE[case]
    assert site.trains()
    damage(site.site.ledger.path)
    assert not site.trains(round_=2)
    with pytest.raises(InputError, match=complaint):
        site.restart()
    assert "never starts afresh" in fedmeta_in(site.path, "deploy", "ledger", "--create").err


def test_a_ledger_that_is_lost_while_the_runner_serves_stops_it(hospital, fedmeta_in, monkeypatch):
    site, replies = hospital(), []

    def two_messages(address, secret, app, supervisor):
        with supervisor.answering():
            replies.append(app(site.request(kind="query.other"), simulated_context(FIRST_NODE_ID)))
        site.site.ledger.path.unlink()
        with supervisor.answering():
            replies.append(app(site.request(), simulated_context(FIRST_NODE_ID)))

    monkeypatch.setattr("fedmeta.deploy.site.runner.serve_tasks", two_messages)
    status, _, err = fedmeta_in(site.path, "deploy", "serve")
    assert [reply.error.reason for reply in replies] == [FAILURE_TEXT] * 2
    assert (status, err) == (
        2,
        "error: the ledger ledger/ledger.sqlite is missing, so what this site has spent is unknown\n",
    )


def test_a_bad_data_file_stops_the_runner_before_it_is_ready(hospital, fedmeta_in):
    site = hospital()
    (site.path / "ready").touch()
    with (site.path / "notes.jsonl").open("a") as notes:
        notes.write('{"text": "whose is this"}\n')
    status, _, err = fedmeta_in(site.path, "deploy", "serve", "--ready-file", "ready")
    assert status == 2
    assert "line 31" in err
    assert not (site.path / "ready").exists()
    assert "line 31" in (site.path / "ready.reason").read_text()


def test_a_runner_without_its_secret_names_the_upgrade(hospital, fedmeta_in):
    site = hospital()
    site.site.folder.runner_secret.unlink()
    status, _, err = fedmeta_in(site.path, "deploy", "serve")
    assert status == 2
    assert "fedmeta deploy upgrade" in err


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"data": {"file": "notes.jsonl", "nominal_records": 8}}, "one_row_per_person = true"),
        ({"data.one_row_per_person": True}, "not both"),
        ({"budget": {}}, r"give \[budget.task_global\]"),
        ({"budget.task_global": {"epsilon": 1.0}}, "budget.task_global.delta is missing"),
        ({"budget.task_global.epsilon": -1.0}, "must be above 0"),
        ({"demand": {"local": {"epsilon": 1.0, "delta": 1e-6}}}, r"needs \[budget.local\]"),
        ({"seed": 0}, "seed is not a policy key"),
        ({"allow": {"plans": ["abc"]}}, "allow.plans"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(hospital, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        hospital(changes)


def test_the_example_policy_is_valid_and_approves_no_plan_yet(hospital, caplog):
    example = tomllib.loads((ROOT / "clients" / "policy.toml").read_text())
    assert not hospital(example | {"data": POLICY["data"], "reply_seconds": 0.01}).trains()
    assert "is not in allow.plans" in caplog.text
