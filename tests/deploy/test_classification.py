"""Real sites classify their notes, with the built-in models and with an encoder."""

import json
import tomllib

import pytest
import torch
from flwr.app import MessageType

import fedmeta
from fedmeta.deploy.coordinator.setup import create_coordinator
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.folders import CoordinatorFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.masking_keys import masking_key
from fedmeta.deploy.site.app import Site
from fedmeta.deploy.site.policy import parse_policy
from fedmeta.deploy.site.setup import SiteChoices, create_site
from fedmeta.deploy.site.spending import spending
from fedmeta.deploy.site.statement import statement
from fedmeta.errors import InputError
from fedmeta.privacy.lifetime import Bound
from fedmeta.protocol.internals import FIRST_NODE_ID, begin_simulated_run
from fedmeta.tasks.classification.task import ClassificationTask
from fedmeta.tasks.task import seeded_model
from fedmeta.training.gradients.choice import choose_path
from fedmeta.training.gradients.path_check import PathCheck
from tests.classification.notes import LABELS, encoding, notes, scenario_on, write_csv, write_encoder
from tests.deploy import test_pretrained
from tests.deploy.consortium import NAMES
from tests.deploy.hospital import Hospital
from tests.deploy.test_pretrained import OFFER, change_policy
from tests.support import weights_of

pytestmark = pytest.mark.slow

DEPLOYED = {
    "seed": None,
    "data.source": "never-opened.csv",
    "client.nominal_records": 4,
    "client.max_participations": 2,
    "server.rounds": None,
    "server.cohort": 4,
    "privacy.secure_aggregation": None,
    "privacy.protect": ["task_global"],
    "privacy.task_global": {"epsilon": 2.0, "delta": 1e-5},
    "privacy.local": {"epsilon": 2.0, "delta": 1e-5},
    "evaluation.records": 6,
}
PROTECTIONS = {"own": {}, "shared": {"privacy.secure_aggregation": True}, "local": {"privacy.protect": ["local"]}}
PAIRS = {"data.pair_column": "reason"}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


def patients(multiple=False, **same):
    """Twelve, with two notes each."""
    rows = notes(sites=1, each=24, multiple=multiple)
    return [{"patient": at // 2, "reason": "mild cough", **row, **same} for at, row in enumerate(rows)]


class Link(test_pretrained.Link):
    """The east has a single class, and the west no label."""

    def __init__(self, path, changes=None, base=None, names=("north",)):
        self.run, self._replies, self.before_answering = begin_simulated_run(), {}, lambda name, kind: None
        scenario = scenario_on(path, None, DEPLOYED | (encoding(base) if base else {}) | (changes or {}))
        multiple, pair = scenario.task.multiple, scenario.data.pair_column
        write_csv(public := path / "scored.csv", patients(multiple))
        self.invitation = create_coordinator(path / "hub", "localhost:8443", "notes", scenario, public)
        self.study, self.plan = CoordinatorFolder(path / "hub").study("notes"), read_invitation(self.invitation).plan
        self.nodes = {name: node for node, name in enumerate(NAMES, FIRST_NODE_ID) if name in names}
        parameters, self.sites = self.plan.task.with_base(base).count_parameters(), {}
        for name in names:
            same = {"east": {"label": "lung"}, "west": {"label": ""}}.get(name, {})
            write_csv(file := path / f"{name}.csv", patients(multiple, **same))
            choices = SiteChoices(file, Bound(50.0, 1e-4), "patient", pretrained=base, pair_column=pair)
            create_site(self.invitation, path / name, choices)
            self.sites[name] = Hospital.in_folder(path / name, self.plan, parameters)
        self.north = self.sites["north"]


@pytest.fixture
def link(tmp_path, clock):
    return Link(tmp_path)


@pytest.mark.parametrize(
    ("model", "protection", "changes"),
    [
        ("lstm", "own", {}),
        ("lstm", "shared", {"task.multiple": True}),
        ("transformer", "local", PAIRS),
        ("encoder", "own", {"task.multiple": True}),
        ("encoder", "shared", PAIRS),
        ("encoder", "local", {}),
    ],
)
def test_a_study_runs_to_scores_at_each_site(tmp_path, encoder, clock, model, protection, changes):
    base, named = (encoder, {}) if model == "encoder" else (None, {"model.name": model})
    link = Link(tmp_path, changes | named | PROTECTIONS[protection], base, NAMES)
    keys = {name: masking_key(site.site.folder) for name, site in link.sites.items()}
    for site in link.sites.values():
        change_policy(site, {"allow.plans": [link.plan.digest()], "secure_aggregation": {"sites": keys}})
    link.coordinate()
    summary = json.loads((link.study.run / "summary.json").read_text())
    assert (summary["client_updates"], summary["labels"]) == (8, LABELS)
    assert summary["accuracy"]["meta"] is not None
    assert json.loads((link.study.run / "privacy.json").read_text())["publishable"]

    scores = {}
    for name in ("north", "west"):
        assert link.sites[name].site.personalize("notes").startswith("accuracy on 6 held-back records")
        scores[name] = json.loads((tmp_path / name / "models/notes/scores.json").read_text())
    north, multiple = scores["north"], "task.multiple" in changes
    assert all(0 <= north[each]["personalized"] <= 1 for each in ("accuracy", "macro_f1", "auc"))
    assert (north["labels"], north["scored_words"]) == (LABELS, 12)
    assert torch.tensor(north["confusion"]["meta"]).sum() == 12 * (len(LABELS) if multiple else 1)
    assert (scores["west"]["accuracy"]["meta"] is None) != multiple
    folder = link.north.path / "models/notes"
    final, own = (weights_of(fedmeta.load_model(each, base=base)) for each in (folder, folder / "personalized"))
    assert final.equal(weights_of(fedmeta.load_model(link.study.run)))
    assert not final.equal(own)


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_the_plan_of_a_built_in_classifier_is_the_same_whoever_enrols(tmp_path, protection):
    changes = {"client.nominal_records": 2000, "client.max_participations": None} | PROTECTIONS[protection]
    scenario = scenario_on(tmp_path, None, DEPLOYED | changes)
    approved = read_invitation(create_coordinator(tmp_path / "hub", "localhost:8443", "notes", scenario, None)).plan
    study = DeployedStudy(
        "notes", fedmeta.load_scenario(CoordinatorFolder(tmp_path / "hub").study("notes").scenario), None
    )
    for sites, size in ((4, 2000), (9, 50)):
        assert study.prepare({f"site-{index}": size for index in range(sites)}).plan.digest() == approved.digest()


def test_a_plan_for_other_rows_is_refused_and_reserves_nothing(link, caplog):
    next_words = link.plan.task.model_dump(mode="json", include={"model", "vocabulary", "window", "unknown_id"})
    for changes, reason in (
        ({"task.labels": LABELS[::-1]}, "list of labels"),
        ({"task.labels": LABELS[:2]}, "list of labels"),
        ({"task.multiple": True}, "task.multiple"),
        ({"task.pairs": True}, "use of a pair column"),
        ({"task.window": 11}, "window"),
        ({"task.vocabulary": 3}, "vocabulary"),
        ({"tokenizer": "0" * 64}, "tokenizer"),
        ({"task": {"kind": "language", **next_words}}, "task is 'next_word'"),
    ):
        caplog.clear()
        assert not link.north.trains(changes, **OFFER)
        assert not link.north.trains(changes)
        assert f"the plan's {reason}" in caplog.text
    data = tomllib.loads((link.north.path / "policy.toml").read_text())["data"]
    del data["label_column"]
    change_policy(link.north, {"task": {}, "data": data})
    assert not link.north.trains(**OFFER)
    assert "the plan's task is 'classification', and this site's is 'next_word'" in caplog.text
    assert not spending(link.north.path)


def test_an_encoders_tokens_reach_no_other_kind_of_model(tmp_path, encoder, clock, caplog):
    """A pair's second text has ids past the vocabulary, so a built-in model would fail only on a sampled record."""
    link = Link(tmp_path, PAIRS, encoder)
    task = link.plan.task.model_dump(mode="json")
    built_in = {key: each for key, each in task.items() if key != "pretrained"} | {"model": {}}
    assert not link.north.trains({"task": built_in}, **OFFER)
    assert "whose marks no other model can read" in caplog.text

    data = tomllib.loads((link.north.path / "policy.toml").read_text())["data"]
    change_policy(
        link.north, {"task": {}, "data": {key: data[key] for key in data.keys() - {"label_column", "pair_column"}}}
    )
    next_words = {key: task[key] for key in task.keys() - {"labels", "multiple", "pairs"}} | {"kind": "language"}
    assert not link.north.trains({"task": next_words}, **OFFER)
    assert "is of the kind 'bert'" in caplog.text
    assert not spending(link.north.path)
    changes = {"data.public": None, "data.tokenizer": str(link.invitation / "tokenizer.json")}
    with pytest.raises(InputError, match="whose marks no other model can read"):
        DeployedStudy("notes", scenario_on(tmp_path, None, DEPLOYED | changes), None)


@pytest.mark.parametrize("model", ["lstm", "encoder"])
def test_every_site_does_the_rehearsed_work_whatever_labels_it_has(tmp_path, encoder, clock, monkeypatch, model):
    def counted(task, logits, batch):
        shapes.append(tuple(batch.windows.shape))
        return mean_losses(task, logits, batch)

    link = Link(tmp_path, {"client.steps": 1}, encoder if model == "encoder" else None, ("east", "north", "west"))
    assert all(site.trains(**OFFER) for site in link.sites.values())
    shapes, mean_losses, rounds = [], ClassificationTask._mean_losses, set()
    monkeypatch.setattr(ClassificationTask, "_mean_losses", counted)
    for site in link.sites.values():
        shapes.clear()
        started, update = clock.now, site.update()
        assert update.isfinite().all()
        rounds.add((round(clock.now - started, 6), len(update), tuple(shapes)))
    ((_, _, of_a_round),) = rounds
    assert sum(records for records, *_ in of_a_round) >= 32
    shapes.clear()
    link.north.site._rehearsed.clear()
    assert link.north.trains(**OFFER)
    assert tuple(shapes) == 2 * of_a_round


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_a_built_in_classifier_that_fails_its_trial_never_goes_through_opacus(monkeypatch, name):
    faults = iter(["failed", None])
    monkeypatch.setattr(PathCheck, "fault", lambda *_: next(faults))
    task = ClassificationTask(model={"name": name, "embedding": 8, "hidden": 8}, vocabulary=9, window=4, labels=LABELS)
    assert choose_path(seeded_model(task, 0), task).path == "loop"


def test_an_unknown_label_stops_the_start_and_never_a_running_site(tmp_path, link):
    write_csv(tmp_path / "north.csv", [*patients(), *patients(label="liver")[:1]])
    assert link.north.trains()
    assert link.north.trains(kind=MessageType.EVALUATE)
    with pytest.raises(InputError, match=r"'liver', which task\.labels does not list"):
        link.north.restart()


def test_a_loader_and_a_stock_node_are_refused(link, caplog):
    with pytest.raises(InputError, match="A loader gives no labels"):
        Site(link.north.path, lambda: ["cough"])
    assert link.north.ask_a_stock_node(None, **OFFER).has_error()
    assert "classification needs fedmeta's runner" in caplog.text
    assert not spending(link.north.path)


def test_the_operator_names_the_columns_and_sees_the_labels(tmp_path, clock, fedmeta_in):
    link = Link(tmp_path, PAIRS)
    write_csv(tmp_path / "own.csv", [{"organ": row.pop("label"), **row} for row in patients()])
    site = ("deploy", "site", link.invitation, "new", "--data", "own.csv", "--record-column", "patient")
    site += ("--epsilon", 5, "--delta", 1e-4)
    for options, reason in (((), "by --pair-column"), (("--pair-column", "reason"), "data.label_column")):
        status, _, err = fedmeta_in(tmp_path, *site, *options)
        assert (status, reason in err, (tmp_path / "new").exists()) == (2, True, False)
    status, out, _ = fedmeta_in(tmp_path, *site, "--pair-column", "reason", "--label-column", "organ")
    assert (status, "'heart', 'lung', 'skin'" in out) == (0, True)
    policy = tomllib.loads((tmp_path / "new/policy.toml").read_text())
    assert policy["task"] == {"name": "classification", "labels": LABELS, "multiple": False}
    assert "a pair of texts one of these labels.\n\n    heart\n    lung\n    skin\n" in statement(tmp_path / "new")


@pytest.mark.parametrize(
    ("task", "data", "reason"),
    [
        ('name = "classification"', "", "needs task.labels"),
        ('name = "classification"\nlabels = ["Yes", "yes"]', "", "read as one label"),
        ('name = "quadratic"', "", "at a site, task.name is"),
        ("", 'label_column = "organ"', "data.label_column is for 'classification'"),
    ],
)
def test_a_policy_must_say_what_its_rows_are(task, data, reason):
    with pytest.raises(InputError, match=reason):
        parse_policy(f"trust_coordinator = true\n[task]\n{task}\n[data]\nnominal_records = 8\n{data}")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"server.cohort": None}, r"set server\.cohort"),
        ({"data.split": {"clients": 4}}, r"data\.split makes clients up"),
        ({"model.warm_start": True}, "a coordinator holds none"),
        ({"data.public": None}, r"give model\.pretrained, data\.tokenizer or data\.public"),
    ],
)
def test_a_coordinator_refuses_what_it_cannot_deploy(tmp_path, changes, reason):
    with pytest.raises(InputError, match=reason):
        DeployedStudy("notes", scenario_on(tmp_path, None, DEPLOYED | changes), None)


def test_the_evaluation_file_needs_labels(tmp_path):
    scenario = scenario_on(tmp_path, None, DEPLOYED)
    write_csv(tmp_path / "empty.csv", patients(label=""))
    for name, reason in (("public.txt", "has no columns"), ("empty.csv", "both a text and a label")):
        with pytest.raises(InputError, match=reason):
            DeployedStudy("notes", scenario, tmp_path / name)
