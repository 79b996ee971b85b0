"""Real sites tune a pretrained model that each has taken from its own disk."""

import json
import shutil
import tomllib
from pathlib import Path

import huggingface_hub
import pytest
import tomli_w
import torch
from flwr.app import MessageType

import fedmeta
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.containers import container_user, site_compose
from fedmeta.deploy.coordinator.run import coordinate
from fedmeta.deploy.coordinator.setup import create_coordinator
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.masking_keys import masking_key
from fedmeta.deploy.site.setup import SiteChoices, create_site
from fedmeta.deploy.site.spending import spending
from fedmeta.deploy.site.statement import statement
from fedmeta.errors import InputError
from fedmeta.evaluation import fitting
from fedmeta.models.pretrained import loading
from fedmeta.models.pretrained.files import find_base
from fedmeta.models.pretrained.model import TunedModel
from fedmeta.privacy.lifetime import Bound
from fedmeta.protocol.internals import FIRST_NODE_ID, begin_simulated_run, simulated_context
from fedmeta.protocol.plan import hash_of_json
from tests.deploy.compose import read_compose
from tests.deploy.consortium import NAMES, Consortium
from tests.deploy.hospital import Hospital
from tests.deploy.plans import with_changes
from tests.pretrained.bases import write_base
from tests.support import chatter, weights_of

pytestmark = pytest.mark.slow

SCENARIO = {
    "data": {"source": "never-opened.csv", "window": 12},
    "client": {"nominal_records": 8, "max_participations": 2},
    "server": {"cohort": 4},
    "privacy": {
        "protect": ["task_global"],
        "task_global": {"epsilon": 2.0, "delta": 1e-5},
        "local": {"epsilon": 2.0, "delta": 1e-5},
    },
    "evaluation": {"records": 2},
}
HUB_NAME, REVISION = "acme/tiny", "c0ffee" * 6 + "c0de"
OFFER = {"kind": MessageType.QUERY}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_base(tmp_path_factory.mktemp("bases") / "tiny")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The hub's, which is all of the hub that these tests reach."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache"


@pytest.fixture
def snapshot(cache, base):
    """The base as the hub's cache keeps it, in links."""
    repository = cache / "models--acme--tiny"
    shutil.copytree(base, repository / "blobs")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)
    (folder := repository / "snapshots" / REVISION).mkdir(parents=True)
    for file in Path(base).iterdir():
        (folder / file.name).symlink_to(f"../../blobs/{file.name}")
    return folder


def scenario_on(base, changes=None):
    return fedmeta.load_scenario(SCENARIO, {"model.pretrained": base} | (changes or {}))


def write_notes(path):
    rows = ({"patient": patient, "text": text} for patient, texts in chatter(10, 3).items() for text in texts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def change_policy(site, changes):
    policy = site.path / "policy.toml"
    policy.write_text(tomli_w.dumps(with_changes(tomllib.loads(policy.read_text()), changes)))
    site.restart()


class Link(Consortium):
    """A coordinator's folder, and sites that were made from its invitation."""

    def __init__(self, path, base, changes=None, names=NAMES):
        self.run, self._replies, self.before_answering = begin_simulated_run(), {}, lambda name, kind: None
        notes, scenario = write_notes(path / "notes.jsonl"), scenario_on(base, changes)
        self.invitation = create_coordinator(path / "hub", "localhost:8443", "notes", scenario, notes)
        self.study, self.plan = CoordinatorFolder(path / "hub").study("notes"), read_invitation(self.invitation).plan
        self.nodes = {name: node for node, name in enumerate(NAMES, FIRST_NODE_ID) if name in names}
        parameters, self.sites = self.plan.task.with_base(base).count_parameters(), {}
        for name in names:
            create_site(self.invitation, path / name, SiteChoices(notes, Bound(50.0, 1e-4), "patient", pretrained=base))
            self.sites[name] = Hospital.in_folder(path / name, self.plan, parameters)
        self.north = self.sites["north"]
        (self.copy,) = self.north.path.glob("pretrained/*")

    def coordinate(self, *, resume=False):
        context, study = simulated_context(), self.study
        context.run_config = {"study": "notes", "scenario": str(study.scenario), "out": str(study.run)}
        context.run_config |= {"sites": len(self.nodes), "resume": resume, "evaluation": str(study.evaluation)}
        coordinate(self, context)


@pytest.fixture
def link(tmp_path, base, clock):
    return Link(tmp_path, base, names=["north"])


@pytest.mark.parametrize(
    "changes",
    [{}, {"privacy.secure_aggregation": True}, {"privacy.protect": ["local"]}],
    ids=["own noise", "shared noise", "local"],
)
def test_a_study_runs_to_a_personalized_model_at_each_site(tmp_path, base, clock, changes):
    link = Link(tmp_path, base, changes)
    keys = {name: masking_key(site.site.folder) for name, site in link.sites.items()}
    for site in link.sites.values():
        change_policy(site, {"allow.plans": [link.plan.digest()], "secure_aggregation": {"sites": keys}})
    link.coordinate()
    summary = json.loads((link.study.run / "summary.json").read_text())
    assert (summary["client_updates"], [each.used for each in spending(link.north.path)]) == (8, [2])
    stated = json.loads((link.study.run / "privacy.json").read_text())
    assert (stated["publishable"], stated["pretrained"]["digest"]) == (True, find_base(base).base.digest)

    folder = link.north.path / "models/notes"
    assert "once personalized" in link.north.site.personalize("notes")
    assert json.loads((folder / "scores.json").read_text())["scored_words"] == 2 * 3 * 4
    final, own = (weights_of(fedmeta.load_model(each, base=link.copy)) for each in (folder, folder / "personalized"))
    assert final.any()
    assert final.equal(weights_of(fedmeta.load_model(link.study.run)))
    assert not final.equal(own)


def test_a_model_from_the_hub_keeps_its_name_and_needs_the_hub_no_more(tmp_path, cache, snapshot, clock):
    link = Link(tmp_path, HUB_NAME, {"server.cohort": 1}, names=["north"])
    shutil.rmtree(cache)
    change_policy(link.north, {"allow.plans": [link.plan.digest()]})
    link.coordinate()
    link.coordinate(resume=True)
    named = json.loads((link.study.run / "privacy.json").read_text())["pretrained"]
    assert (named["name"], named["revision"]) == (HUB_NAME, REVISION)
    link.north.site.personalize("notes")
    assert (link.north.path / "models/notes/scores.json").exists()


def test_the_invitation_holds_no_path_and_no_weights_and_the_statement_names_the_model(link, base):
    assert {path.name for path in link.invitation.iterdir()} == {"invitation.json", "tokenizer.json", "ca.crt"}
    assert "/" not in (link.invitation / "invitation.json").read_text()
    text = statement(link.north.path)
    for fact in ("`tiny`", find_base(base).base.digest, "What it was trained on is outside the guarantee"):
        assert fact in text


@pytest.mark.parametrize("changes", [{}, {"privacy.secure_aggregation": True}, {"privacy.protect": ["local"]}])
def test_the_plan_is_the_same_whoever_enrols(tmp_path, base, changes):
    scenario = scenario_on(base, {"client.nominal_records": 2000, "client.max_participations": None} | changes)
    approved = read_invitation(create_coordinator(tmp_path / "hub", "localhost:8443", "notes", scenario, None)).plan
    stored = fedmeta.load_scenario(CoordinatorFolder(tmp_path / "hub").study("notes").scenario)
    for study in (DeployedStudy("notes", each, None) for each in (scenario, stored)):
        for sites, size in ((4, 2000), (4, 50), (40, 9000)):
            assert study.prepare({f"site-{index}": size for index in range(sites)}).plan.digest() == approved.digest()


def test_the_fingerprint_covers_the_base_and_public_text_serves_only_a_warm_start(tmp_path, base):
    def federation(base, changes=None):
        return DeployedStudy("notes", scenario_on(base, changes), None).prepare({"north": 8}).federation

    assert federation(base).fingerprint != federation(write_base(tmp_path / "tiny", seed=1)).fingerprint
    public = {"data.public": write_notes(tmp_path / "public.jsonl")}
    assert federation(base, public).public_text is not None
    assert federation(base, public | {"model.warm_start": False}).public_text is None
    assert federation(base, {"data.public_fraction": 0.1}).public_text is None
    with pytest.raises(InputError, match="needs public text"):
        federation(base, {"model.warm_start": True})


def test_a_coordinator_whose_copy_has_changed_offers_nothing(link):
    write_base(next(link.study.path.glob("pretrained/*")), seed=1)
    with pytest.raises(InputError, match="has changed"):
        link.coordinate()
    assert not spending(link.north.path)


def test_a_name_or_digest_outside_the_policy_is_refused_before_anything_is_read(link, base, monkeypatch, caplog):
    monkeypatch.setattr("fedmeta.models.pretrained.files.find_base", lambda _: pytest.fail("a model was looked for"))
    for changes, reason in (
        ({"task.pretrained.name": HUB_NAME, "task.pretrained.revision": REVISION}, "is not in allow.pretrained"),
        ({"task.pretrained.name": base}, "is not in allow.pretrained"),
        ({"task.pretrained.digest": "0" * 64}, "and allow.pretrained gives"),
    ):
        caplog.clear()
        assert not link.north.trains(changes, **OFFER)
        assert reason in caplog.text
    change_policy(link.north, {"allow": {}})
    assert not link.north.trains(**OFFER)
    assert not spending(link.north.path)


def test_a_plans_revision_chooses_nothing(link, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("the hub was asked"))
    assert link.north.trains({"task.pretrained.revision": REVISION})


@pytest.mark.parametrize(
    ("policy", "plan", "reason"),
    [
        ({}, {"task.vocabulary": 279}, "the plan's vocabulary is 279"),
        ({}, {"task.unknown_id": 5}, "the plan's unknown token is 5"),
        ({"data.window": 96}, {"task.window": 96}, "it must be below 96"),
        ({"limits.parameters": 5000}, {"task.model.rank": 64}, "limits.parameters is 5,000"),
        ({}, {"private_vocabulary": {"epsilon": 1.0, "delta": 1e-6, "words": 5}}, "private_vocabulary"),
    ],
)
def test_a_plan_that_does_not_fit_the_base_reserves_nothing(link, caplog, policy, plan, reason):
    change_policy(link.north, policy)
    assert not link.north.trains(plan, **OFFER)
    assert reason in caplog.text
    assert not spending(link.north.path)


def test_the_tokenizer_is_the_bases_own_whatever_the_invitation_holds(tmp_path, link, base, caplog):
    own = link.north.site.vocabulary.to_json()
    content = json.loads(own)
    ids = content["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    other = Vocabulary.from_json(json.dumps(content))
    (link.invitation / "tokenizer.json").write_text(other.to_saved_json())
    choices = SiteChoices(tmp_path / "notes.jsonl", Bound(5.0, 1e-4), "patient", pretrained=base)
    create_site(link.invitation, tmp_path / "new", choices)
    assert Vocabulary.from_file(tmp_path / "new/tokenizer.json").to_json() == own

    shutil.copy(link.invitation / "tokenizer.json", link.north.path)
    link.north.restart()
    assert not link.north.trains({"tokenizer": hash_of_json(other.to_json())}, **OFFER)
    assert "data.tokenizer is not that of the pretrained model" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(shutil.rmtree, "there is no folder"), (lambda copy: write_base(copy, seed=1), "has the digest")],
    ids=["missing", "changed"],
)
def test_a_spoilt_base_spends_nothing_and_stops_a_start(link, caplog, spoil, reason):
    assert link.north.trains(**OFFER)
    spoil(link.copy)
    assert not link.north.trains()
    assert not link.north.trains({"study": "second"}, **OFFER)
    assert caplog.text.count(reason) == 2
    assert [(each.study.name, each.used) for each in spending(link.north.path)] == [("notes", 0)]
    for attempt in (link.north.restart, lambda: statement(link.north.path)):
        with pytest.raises(InputError, match=reason):
            attempt()


def test_work_that_would_not_fit_in_memory_reserves_nothing(link, monkeypatch, caplog):
    monkeypatch.setattr("fedmeta.models.pretrained.memory.machine_memory", lambda: 1_000_000)
    for changes in ({"training.windows": 16}, {"task.model.rank": 64}):
        assert not link.north.trains(changes, **OFFER)
    assert caplog.text.count("GiB of memory") == 2
    assert not spending(link.north.path)
    assert link.north.trains(**OFFER)


@pytest.mark.parametrize("policy", [{}, {"reply_seconds": 1.0}], ids=["rehearsed", "reply_seconds"])
def test_the_base_is_loaded_once_and_before_the_slot_begins(link, clock, monkeypatch, policy):
    def slow_read(*arguments):
        clock.now += 100
        return read_base(*arguments)

    read_base = loading.read_base
    monkeypatch.setattr(loading, "read_base", slow_read)
    change_policy(link.north, policy)
    for round_, expected in ((1, 100 + 1), (2, 1)):
        started = clock.now
        assert link.north.trains(round_=round_)
        assert clock.now - started == pytest.approx(expected)


def test_a_round_makes_the_passes_that_were_rehearsed(link, monkeypatch):
    def counted(model, lengths, uses, **by_token):
        passes.extend([lengths] if torch.is_grad_enabled() else [])
        return passing(model, lengths, uses, **by_token)

    passes, passing, plan = [], TunedModel._passing, {"training.windows": 4, "training.steps": 1}
    monkeypatch.setattr(TunedModel, "_passing", counted)
    assert link.north.trains(plan, **OFFER)
    passes.clear()
    link.north.restart()
    assert link.north.trains(plan, **OFFER)
    rehearsed = [each for each in passes if each == [12] * 4]
    passes.clear()
    assert link.north.trains(plan)
    assert len(passes) >= 8
    assert passes * 2 == rehearsed


def test_a_stock_node_trains_with_its_loader(link):
    assert link.north.ask_a_stock_node(lambda _: ["red cat runs"] * 5).has_content()


def test_a_site_personalizes_with_the_defaults_of_a_pretrained_model(link, monkeypatch):
    def noting(task, model, windows, steps, settings):
        seen.append((settings.passes, settings.batch_size))
        return rate_and_adam(task, model, windows, steps, settings)

    seen, rate_and_adam = [], fitting._rate_and_adam
    monkeypatch.setattr(fitting, "_rate_and_adam", noting)
    assert link.north.trains(**OFFER)
    assert link.north.trains(kind=MessageType.EVALUATE)
    for policy in ({}, {"evaluation.passes": 1}):
        change_policy(link.north, policy)
        link.north.site.personalize("notes")
    assert seen == [(2, 4), (1, 4)]


def test_the_operator_must_name_the_very_model(tmp_path, link, base, fedmeta_in):
    site = ("deploy", "site", link.invitation, "new", "--data", "notes.jsonl", "--record-column", "patient")
    site += ("--epsilon", 5, "--delta", 1e-4)
    shutil.copytree(base, tmp_path / "renamed")
    for options, reason in (
        ((), "by --pretrained"),
        (("--pretrained", "./absent"), "there is no folder"),
        (("--pretrained", write_base(tmp_path / "tiny", seed=1)), "has the digest"),
        (("--pretrained", "renamed"), "by --pretrained-name"),
    ):
        status, _, err = fedmeta_in(tmp_path, *site, *options)
        assert (status, reason in err, (tmp_path / "new").exists()) == (2, True, False)
    assert fedmeta_in(tmp_path, *site, "--pretrained", "renamed", "--pretrained-name", "tiny").status == 0
    assert "`tiny`" in fedmeta_in(tmp_path / "new", "deploy", "statement").out


def base_mounts(site):
    """Of all services, by their targets."""
    services = read_compose(site / "compose.yml")["services"]
    mounts = [(name, each) for name, service in services.items() for each in service["volumes"]]
    mounts = [(name, each) for name, each in mounts if "tiny" in each["target"]]
    assert {(name, each["read_only"]) for name, each in mounts} == {("runner", True)}
    return {each["target"]: Path(each["source"]) for _, each in mounts}


def test_a_further_model_is_copied_from_the_hub_and_mounted_by_an_upgrade(link, snapshot, fedmeta_in):
    assert base_mounts(link.north.path) == {f"/fedmeta/pretrained/{link.copy.name}": link.copy}
    write_base(snapshot, seed=1)
    with (link.north.path / "policy.toml").open("a") as policy:
        policy.write(fedmeta_in(link.north.path, "deploy", "pretrained", HUB_NAME).out)
    assert fedmeta_in(link.north.path, "deploy", "upgrade").status == 0
    link.north.restart()
    assert list(link.north.site.policy.allow.pretrained) == ["tiny", HUB_NAME]
    copies = base_mounts(link.north.path).values()
    assert len(copies) == 2
    assert not any(file.is_symlink() for copy in copies for file in copy.iterdir())


def test_a_folder_of_links_is_mounted_file_by_file(link, snapshot):
    change_policy(link.north, {"allow.pretrained.tiny.folder": str(snapshot)})
    folder = SiteFolder(link.north.path)
    folder.compose.write_text(site_compose(folder, container_user()))
    blobs = snapshot.parents[1] / "blobs"
    assert base_mounts(folder.path) == {str(snapshot / file.name): file for file in blobs.iterdir()}
    assert link.north.trains()


def test_a_study_must_say_how_many_sites_its_batches_are_for(tmp_path):
    changes = {"model.pretrained": write_base(tmp_path), "server.cohort": None}
    with pytest.raises(InputError, match=r"set server\.cohort"):
        DeployedStudy("study", fedmeta.load_scenario(SCENARIO, changes), None)
