"""What the first release stored opens whole. `write_first_release.py` shows how each file came about."""

import json
import re
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fedmeta
from fedmeta.deploy.coordinator.setup import add_study
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.folders import CoordinatorFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.site.app import Site
from fedmeta.privacy.lifetime import RefusalError
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import prepare
from fedmeta.scenario.sweep import dotted
from tests.commands import run_command
from tests.support import contents

pytestmark = pytest.mark.usefixtures("home")

MOVED = {"data.source": "messages.csv"}
NUMBERED = MOVED | {"data.record_scope": "client"}
INTERRUPTED = {
    "seeded": {},
    "weighted": {},
    "adaptive": {},
    "local": {},
    "own-file": MOVED,
    "numbered-records": NUMBERED,
    "held-back-records": MOVED,
}


def rows(ledger, query="SELECT round, client, participation FROM charges ORDER BY rowid"):
    with closing(sqlite3.connect(ledger)) as connection:
        return connection.execute(query).fetchall()


def epsilons(guarantees):
    return {name: value for name in ("task_global", "local", "global") if (value := guarantees[name]["epsilon"])}


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_holds_the_tensors_of(model, file):
    stored = safetensors.torch.load_file(file)
    assert model.state_dict().keys() == stored.keys()
    assert all(torch.equal(tensor, stored[name]) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize("pattern", ["*.toml", "*/**/scenario.toml", "*/sweep.toml"])
def test_a_scenario_keeps_every_value(home, pattern):
    paths = list(home.glob(pattern))
    assert paths
    for path in paths:
        loaded = dict(dotted(json.loads(fedmeta.load_scenario(path).model_dump_json())))
        for key, value in dotted(tomllib.loads(path.read_text())):
            is_path = isinstance(value, str) and loaded[key] == str(path.parent / value)
            assert is_path or loaded[key] == value, (path, key)


def test_a_scenario_file_runs_at_the_epsilon_that_it_had():
    again = fedmeta.run("messages.toml", out="again").guarantees.model_dump()
    assert epsilons(again) == pytest.approx(epsilons(read_json("finished/privacy.json")), rel=1e-3)


def test_a_finished_runs_model_loads_and_suggests_what_it_did():
    assert_holds_the_tensors_of(fedmeta.load_model("finished"), "finished/model.safetensors")
    suggested = fedmeta.suggest("finished", "red cat", count=3, personalize=["red cat sleeps"] * 20)
    assert {each.word: each.chance for each in suggested.meta} == pytest.approx(read_json("suggested.json"), rel=1e-4)
    assert suggested.personalized != suggested.meta


@pytest.mark.parametrize("folder", ["finished", "comparison", "finished-sweep"])
def test_a_report_is_rebuilt_with_the_stored_score_and_changes_no_other_file(home, folder):
    before = contents(home)
    page = fedmeta.write_report(home / folder)
    summary = read_json(max(Path(folder).rglob("summary.json")))
    shown = re.findall(r">(\d+\.\d+)%?<", page.read_text(encoding="utf-8"))
    assert pytest.approx(100 * summary["accuracy"]["personalized"], abs=0.05) in map(float, shown)
    assert contents(home) == before | {page: page.read_bytes()}


def test_a_finished_run_scores_again_and_trains_nobody():
    charges, model = rows("finished/ledger.sqlite"), shutil.copy("finished/model.safetensors", ".")
    assert_holds_the_tensors_of(fedmeta.run(overrides=MOVED, out="finished", resume=True).model, model)
    assert rows("finished/ledger.sqlite") == charges


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_is_restored_from_its_checkpoint(name):
    folder = RunFolder(f"interrupted/{name}")
    with safetensors.safe_open(folder.checkpoint, "pt") as stored:
        weights, progress = stored.get_tensor("weights"), json.loads(stored.metadata()["fedmeta"])
    with open_run(prepare(fedmeta.load_scenario(folder.scenario, INTERRUPTED[name])), folder, resume=True) as opened:
        assert torch.equal(opened.coordinator.meta.model.weights, weights)
        assert (opened.coordinator.round, opened.coordinator.clip) == (2, progress["clip"])


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_finishes_and_loses_no_charge(home, name):
    folder = RunFolder(f"interrupted/{name}")
    charges, history, promised = rows(folder.ledger), folder.read_metrics(), epsilons(read_json(folder.privacy))
    assignments = (f"--set={key}={value}" for key, value in INTERRUPTED[name].items())
    outcome = run_command(home, "run", "--resume", "--out", folder.path, *assignments)
    assert outcome.status == 0, outcome.err

    assert rows(folder.ledger)[: len(charges)] == charges
    assert rows(folder.ledger, "SELECT round FROM rounds") == [(1,), (2,), (3,), (4,), (5,)]
    assert folder.read_metrics()[:2] == history
    # The third round was charged and then lost. Only a seeded run may have it again.
    assert [entry["round"] for entry in folder.read_metrics()[2:]] == ([3, 4, 5] if name == "seeded" else [4, 5])
    assert epsilons(read_json(folder.privacy)) == pytest.approx(promised, rel=1e-3)
    assert all(each.isfinite().all() for each in fedmeta.load_model(folder.path).parameters())


def test_a_run_keeps_the_automatic_rate_that_it_began_with_and_refuses_a_given_one(monkeypatch):
    folder = RunFolder("interrupted/own-file")
    first = fedmeta.load_scenario(folder.scenario).server.learning_rate
    monkeypatch.setattr("fedmeta.runs.server_rate._sgd_rate", lambda *_: 2 * first)  # as a later version might
    with pytest.raises(fedmeta.InputError, match=r"server\.learning_rate was"):
        fedmeta.run("messages.toml", overrides={"server.learning_rate": 2 * first}, out=folder.path, resume=True)
    fedmeta.run("messages.toml", out=folder.path, resume=True)
    assert fedmeta.load_scenario(folder.scenario).server.learning_rate == first


@pytest.mark.parametrize(
    ("command", "folder"), [("run", "interrupted/numbered-records"), ("sweep", "interrupted-sweep")]
)
@pytest.mark.parametrize("bound", [1, 24])
def test_what_was_begun_for_numbered_records_cannot_go_on_for_people_at_many_clients(home, command, folder, bound):
    # Else every public client's people are at private clients too, and that is refused first.
    messages = Path("messages.csv")
    messages.write_text(messages.read_text() + "".join(f"user-{each},own{each},hello\n" for each in range(24)))
    before = contents(home)
    people = MOVED | {"data.record_scope": "federation", "data.max_clients_per_record": bound}
    with pytest.raises(fedmeta.InputError, match=r"cannot resume: data\.record_scope"):
        getattr(fedmeta, command)(overrides=people, out=folder, resume=True)
    assert contents(home) == before


def test_a_finished_sweep_gives_its_results_again_and_runs_no_trial():
    trials, stored = contents(Path("finished-sweep/trials")), read_json("finished-sweep/sweep.json")
    result = fedmeta.sweep(out="finished-sweep", resume=True)
    assert [each.score for each in result.trials] == [each["score"] for each in stored["trials"]]
    assert epsilons(result.cost.model_dump()) == pytest.approx(epsilons(stored["study"]), rel=1e-3)
    assert contents(Path("finished-sweep/trials")) == trials


def test_an_interrupted_sweep_finishes_and_loses_no_charge():
    first, second = (RunFolder(f"interrupted-sweep/trials/{number:04}") for number in (1, 2))
    finished, charges, promised = contents(first.path), rows(second.ledger), read_json(second.privacy)["study"]
    result = fedmeta.sweep(overrides=NUMBERED, out="interrupted-sweep", resume=True)
    assert contents(first.path) == finished
    assert rows(second.ledger)[: len(charges)] == charges
    assert [entry["round"] for entry in second.read_metrics()] == [1, 2, 4, 5]
    assert epsilons(result.cost.model_dump()) == pytest.approx(epsilons(promised), rel=1e-3)


@pytest.fixture
def study():
    folder = CoordinatorFolder(Path("hub")).existing_study(None)
    return DeployedStudy(folder.name, fedmeta.load_scenario(folder.scenario), folder.evaluation)


@pytest.fixture
def ward(home):
    policy = home / "ward/policy.toml"
    policy.write_text(policy.read_text().replace("/srv/example/notes.csv", str(home / "notes.csv")))
    return home / "ward"


def test_a_coordinator_offers_the_plan_that_it_invited_to_and_that_the_site_approved(study):
    (approved,) = tomllib.loads(Path("ward/policy.toml").read_text())["allow"]["plans"]
    assert study.plan.digest() == read_invitation(Path("hub/invitations/notes")).plan.digest() == approved


def test_a_coordinators_run_goes_on_from_its_last_round(study):
    folder = RunFolder("hub/runs/notes")
    preparation = study.prepare(fedmeta.load_scenario(folder.scenario).client.nominal_records)
    with open_run(preparation, folder, resume=True) as opened:
        assert (opened.coordinator.round, opened.coordinator.ledger.cohort_of(1)) == (1, ["ward"])


def test_a_site_goes_on_with_its_study_and_keeps_its_charges(study, ward):
    ledger = ward / "ledger/ledger.sqlite"
    reserved, site = rows(ledger, "SELECT * FROM studies"), Site(ward)
    with pytest.raises(RefusalError, match="answered before"):
        site.admit(study.plan, 1)
    calibration = site.admit(study.plan, 2)
    with pytest.raises(RefusalError, match="all 2 participations"):
        site.admit(study.plan, 3)
    assert rows(ledger, "SELECT * FROM studies") == reserved
    assert rows(ledger, "SELECT study, round FROM charges") == [("notes", 1), ("notes", 2)]
    (event,) = read_json("hub/runs/notes/privacy.json")["task_global"]["events"]
    assert calibration.task_global_event(2).noise_multiplier == pytest.approx(event["noise_multiplier"], rel=1e-3)


def test_a_sites_approval_and_reservation_hold_against_a_new_study(ward):
    invitation = add_study(Path("hub"), "more", fedmeta.load_scenario("study.toml", {"server.cohort": 1}), None)
    plan = read_invitation(invitation).plan
    with pytest.raises(RefusalError, match=r"not in allow\.plans"):
        Site(ward).admit(plan, 1)
    policy = ward / "policy.toml"
    policy.write_text(policy.read_text().replace("plans = [", f'plans = ["{plan.digest()}", '))
    with pytest.raises(RefusalError, match="would come to epsilon 16"):
        Site(ward).admit(plan, 1)


@pytest.mark.parametrize(("command", "shown"), [("ledger", "1 of 2 participations"), ("statement", "patient")])
def test_a_sites_commands_read_its_folder(ward, command, shown):
    outcome = run_command(ward, "deploy", command)
    assert (outcome.status, shown in outcome.out) == (0, True), outcome.err


def test_an_invitation_still_sets_a_site_up(home):
    choices = ("--data=notes.csv", "--record-column=patient", "--epsilon=10", "--delta=1e-6")
    outcome = run_command(home, "deploy", "site", "hub/invitations/notes", "clinic", *choices)
    assert outcome.status == 0, outcome.err
    Site(home / "clinic").admit(read_invitation(home / "hub/invitations/notes").plan, 1)
    assert rows("clinic/ledger/ledger.sqlite", "SELECT study, round FROM charges") == [("notes", 1)]
