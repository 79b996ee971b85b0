"""The first release's files carry no guarantee, and its runs are in no ledger."""

import json
import shutil
from pathlib import Path

import pytest

import fedmeta
from fedmeta.runs.lineage.data_ledger import read_entries
from fedmeta.runs.preparation import prepare
from tests.lineage.people import child_of, epsilon, published

pytestmark = pytest.mark.usefixtures("home")

MOVED = {"data.source": "messages.csv"}


def plan(changes, scenario="messages.toml"):
    return fedmeta.plan(scenario, overrides=changes).guarantees


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_parent_is_read_from_its_folder_and_entered_once():
    parent = epsilon(Path("finished"))
    child = fedmeta.run("messages.toml", overrides=child_of(Path("finished")), out="child").guarantees
    assert child.task_global.epsilon == child.all_runs.task_global.epsilon == parent + child.task_global.own.epsilon
    assert {"unpublishable_weights", "unpublishable_tokenizer"} <= set(child.reasons)
    assert fedmeta.run(overrides=MOVED, out="finished", resume=True).guarantees.all_runs.runs == 2
    assert plan(child_of(Path("finished"))).all_runs.runs == 3


def test_a_parent_with_a_public_corpus_is_publishable():
    edit("finished/scenario.toml", "public_fraction = 0.1", 'public = "/srv/example/public.txt"')
    assert plan(child_of(Path("finished")) | {"data.public_fraction": None}).publishable


@pytest.mark.parametrize("weights", ["/gone", "finished"])
def test_a_parent_whose_own_start_cannot_be_traced_gives_no_guarantee(weights):
    edit("finished/scenario.toml", "[model]\n", f'[model]\nweights = "{weights}"\n')
    assert plan(child_of(Path("finished"))).task_global.epsilon is None
    assert "NOT publishable" in fedmeta.write_report("finished").read_text()


@pytest.mark.parametrize(
    ("key", "name"), [("model.weights", "model.safetensors"), ("data.tokenizer", "tokenizer.json")]
)
def test_a_file_outside_its_folder_is_of_unknown_origin(key, name):
    child = plan({key: str(shutil.copy(Path("finished", name), "."))})
    assert "unknown_origin" in child.reasons
    assert child.task_global.epsilon is None


def test_a_trial_costs_its_sweep():
    changes = child_of(Path("finished-sweep/trials/0001")) | {"seed": None}
    child = plan(changes, "phones.toml")
    assert child.task_global.epsilon - child.task_global.own.epsilon == pytest.approx(2 + 4, rel=0.01)
    assert child.reasons == ("unpublishable_weights",)


def test_an_interrupted_run_is_entered_when_it_goes_on():
    for _ in range(2):
        fedmeta.run(overrides=MOVED, out="interrupted/own-file", resume=True)
        stated = published(Path("interrupted/own-file"))
        assert (stated["version"], stated["reasons"], stated["all_runs"]["runs"]) == (2, ["public_fraction"], 1)


def test_a_sweep_counts_once_as_a_parent_and_when_it_goes_on():
    numbered = {"data.record_scope": "client", "data.record_column": "thread", "data.min_records": 0}
    child = child_of(Path("interrupted-sweep/trials/0001")) | numbered
    assert fedmeta.run("messages.toml", overrides=child, out="child").guarantees.all_runs.runs == 3
    total = fedmeta.sweep(overrides=MOVED | numbered, out="interrupted-sweep", resume=True).all_runs
    assert (total.runs, total.task_global.epsilon) == (3, pytest.approx(2 + 4 + 8, rel=0.01))
    assert len({each.run.id for each in read_entries()}) == 2


def test_a_run_goes_on_with_the_training_records_that_it_had():
    class Sizes(fedmeta.Observer):
        def prepared(self, preparation, folder):
            sizes.append(len(preparation.holdout.training_records("user-0")))

    sizes, folder = [], "interrupted/held-back-records"
    for _ in range(2):
        fedmeta.run(overrides=MOVED, out=folder, resume=True, observer=Sizes())
    Sizes().prepared(prepare(fedmeta.load_scenario(f"{folder}/scenario.toml")), None)
    assert sizes == [10, 10, 8]


def test_a_statement_alone_opens_as_not_publishable():
    stored = published(Path("finished"))
    opened = fedmeta.Guarantees.model_validate_json(json.dumps(stored))
    assert (opened.publishable, opened.task_global.epsilon) == (False, stored["task_global"]["epsilon"])
