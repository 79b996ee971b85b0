"""Sites name the words that pass their own thresholds, and train with those that the coordinator merges."""

import json

import pytest
from flwr.app import ConfigRecord, Message, MessageType, RecordDict

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.coordinator.run import coordinate
from fedmeta.deploy.coordinator.setup import create_coordinator
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.folders import CoordinatorFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.masking_keys import masking_key
from fedmeta.deploy.site.app import Site
from fedmeta.deploy.site.costs import calibrated
from fedmeta.deploy.site.setup import SiteChoices, create_site
from fedmeta.deploy.site.spending import spending
from fedmeta.deploy.site.statement import statement
from fedmeta.errors import FedmetaError, InputError
from fedmeta.privacy.lifetime import Bound
from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.internals import FIRST_NODE_ID, begin_simulated_run, simulated_context
from fedmeta.protocol.study import read_words, write_offer
from fedmeta.runs.lineage.marks import tokenizer_mark
from tests.deploy.consortium import NAMES, Consortium
from tests.deploy.hospital import Hospital
from tests.support import budget, tiny

SCENARIO = {
    "seed": None,
    "data": {"source": "notes.jsonl", "clients": None, "records": None, "private_vocabulary": {"epsilon": 4.0}},
    "client.steps": 1,
    "client.max_participations": 2,
    "evaluation.records": 30,
    "server.timeout": 60.0,
    **budget("task_global", 6.0),
}
ASK = "query.words"


class Link(Consortium):
    """Sites that were made from the invitation. Each has common words, one of its own, and some that must stay."""

    def __init__(self, path, changes=None):
        self.run, self._replies, self.before_answering = begin_simulated_run(), {}, lambda name, kind: None
        (path / "public.txt").write_text("cough and fever\n" * 5)
        scenario = tiny(SCENARIO | (changes or {}))
        invitation = create_coordinator(path / "hub", "localhost:8443", "notes", scenario, path / "public.txt")
        self.study, self.plan = CoordinatorFolder(path / "hub").study("notes"), read_invitation(invitation).plan
        self.nodes, self.sites = {name: node for node, name in enumerate(NAMES, FIRST_NODE_ID)}, {}
        for name in NAMES:
            rows = [("chatty", "hunter2")] * 1000 + [(patient, f"fever cough {name}") for patient in range(80)]
            rows += [(f"late-{patient}", "heldback") for patient in range(30)]
            lines = (json.dumps({"patient": str(patient), "text": text}) + "\n" for patient, text in rows)
            (data := path / f"{name}.jsonl").write_text("".join(lines))
            create_site(invitation, path / name, SiteChoices(data, Bound(6.0, 1e-5), "patient"))
            self.sites[name] = Hospital.in_folder(path / name, self.plan, self.plan.task.count_parameters())
        self.north = self.sites["north"]

    def coordinate(self, *, resume=False):
        context, study = simulated_context(), self.study
        context.run_config = {"study": "notes", "scenario": str(study.scenario), "out": str(study.run)}
        context.run_config |= {"sites": len(self.nodes), "resume": resume, "evaluation": str(study.evaluation)}
        coordinate(self, context)

    def ask(self, kind, ttl=None):
        offer = Message(write_offer(self.plan, "north", NAMES), FIRST_NODE_ID, kind, ttl=ttl)
        return self.north.app(offer, simulated_context(FIRST_NODE_ID))

    def edit_policy(self, old, new):
        policy = self.north.path / "policy.toml"
        assert old in policy.read_text()
        policy.write_text(policy.read_text().replace(old, new))
        self.north.restart()


@pytest.fixture
def link(tmp_path, clock):
    return Link(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("public", [[], ["and", "cough", "fever"]])
def test_a_study_trains_with_the_words_that_two_sites_name(tmp_path, clock, public):
    link = Link(tmp_path, {"data.public": tmp_path / "public.txt", "model.warm_start": True} if public else None)
    assert "Private vocabulary: epsilon 4 and delta 5e-06" in statement(link.north.path)
    link.coordinate()
    tokenizer = (link.study.run / "tokenizer.json").read_bytes()
    words = Vocabulary.from_json(tokenizer.decode()).words()
    assert sorted(words) == (public or ["cough", "fever"])
    stated = json.loads((link.study.run / "privacy.json").read_text())
    assert (stated["publishable"], stated["task_global"]["vocabulary"]["counting"]) == (True, "separate")
    assert "trusts" not in stated["task_global"]
    assert json.loads((link.study.run / "summary.json").read_text())["client_updates"] == 8

    ((study, used, spent),) = spending(link.north.path)
    assert (study.reserved["task_global"], used) == ((6, 1e-5), 2)
    assert spent["task_global"] == pytest.approx(stated["task_global"]["epsilon"])
    copy = link.north.path / "models/notes/tokenizer.json"
    assert Vocabulary.from_file(copy).words() == words
    assert tokenizer_mark(copy).ancestors[-1].task_global.epsilon == stated["task_global"]["epsilon"]
    assert "accuracy" in Site(link.north.path).personalize("notes")

    kinds = []
    link.before_answering = lambda _, kind: kinds.append(kind)
    link.coordinate(resume=True)
    assert (set(kinds), (link.study.run / "tokenizer.json").read_bytes()) == ({"evaluate"}, tokenizer)


@pytest.mark.slow
def test_shared_noise_trains_with_the_words_and_assumes_nothing_for_them(tmp_path, clock):
    link = Link(tmp_path, {"privacy.secure_aggregation": True})
    keys = "".join(f'{name} = "{masking_key(site.site.folder)}"\n' for name, site in link.sites.items())
    for site in link.sites.values():
        with site.site.folder.policy.open("a") as policy:
            policy.write(f'[secure_aggregation]\nbasis = "assumed"\n[secure_aggregation.sites]\n{keys}')
        site.restart()
    link.coordinate()
    stated = json.loads((link.study.run / "privacy.json").read_text())["task_global"]
    ((study, used, _),) = spending(link.north.path)
    assert (study.reserved["task_global"], used) == ((6, 1e-5), 2)
    assert calibrated(study.plan, 8)[1]["task_global"].epsilon == pytest.approx(stated["epsilon_alone"], abs=0.01)
    assert json.loads((link.study.run / "summary.json").read_text())["client_updates"] == 8


def test_a_site_names_its_common_words_once_and_at_a_fixed_time(link, clock):
    assert link.ask(ASK).has_error()
    assert link.ask(MessageType.QUERY).has_content()
    assert spending(link.north.path)[0].epsilons["task_global"] == 0
    answers = []
    for _ in range(2):
        started = clock.now
        answers.append((read_words(link.ask(ASK), 58), clock.now - started))
        link.north.restart()
    assert answers[0] == answers[1]
    assert (set(answers[0][0]), answers[0][1]) == ({"fever", "cough", "north"}, 8)
    ((_, used, spent),) = spending(link.north.path)
    assert (used, spent["task_global"]) == (0, pytest.approx(4, abs=0.01))

    link.north.site.folder.named_words("notes").unlink()
    assert link.ask(ASK).has_error()


@pytest.mark.parametrize(
    ("old", "new"),
    [("private_vocabulary = true", ""), ("\nepsilon = 6.0", "\nepsilon = 5.9"), ("\ndelta = 1e-05", "\ndelta = 9e-06")],
)
def test_a_site_refuses_words_that_its_policy_does_not_cover(link, old, new):
    link.edit_policy(old, new)
    assert link.ask(MessageType.QUERY).has_error()
    assert link.ask(ASK).has_error()
    assert not spending(link.north.path)


def test_a_lone_site_is_not_made_to_reserve_for_words_that_need_two(link):
    link.nodes = {"east": link.nodes["east"]}
    with pytest.raises(FedmetaError, match="1 sites are connected, and the study needs 2"):
        link.coordinate()
    assert not spending(link.sites["east"].path)


def test_an_offer_that_leaves_no_time_for_counting_reserves_nothing(link):
    assert link.ask(MessageType.QUERY, ttl=12).has_error()
    assert not spending(link.north.path)


@pytest.mark.slow
def test_an_approved_plan_stays_approved_with_any_real_words_and_no_others(link):
    link.edit_policy("# plans = ", "plans = ")
    for round_, (words, trains) in enumerate(
        [(["a b"], False), (["x", "x"], False), (["[UNK]"], False), (["x"], True)]
    ):
        link.north.plan = link.plan.with_words(words)
        link.north.parameters = link.north.plan.task.count_parameters()
        assert link.north.trains(round_=round_ + 1) == trains
    assert not link.north.trains({"private_vocabulary.epsilon": 3.0}, round_=9)
    assert not link.north.trains({"task.vocabulary": 2}, round_=9)
    assert spending(link.north.path)[0].used == 1


@pytest.mark.parametrize("words", ["<b>", "a b c d", "UPPER", "a  b", "x" * 41, "\x1b[2J", 7, ["a"]])
def test_the_coordinator_takes_nothing_but_a_short_list_of_words(words):
    begin_simulated_run()
    reply = Message(RecordDict({"words": ConfigRecord({"words": words})}), FIRST_NODE_ID, MessageType.QUERY)
    with pytest.raises(MalformedMessageError):
        read_words(reply, 3)


@pytest.mark.parametrize("changes", [{"privacy.protect": ["global"]}, {"data.private_vocabulary.counting": "pooled"}])
def test_a_coordinator_is_never_given_words_to_count(changes):
    with pytest.raises(InputError, match="passed its own threshold"):
        DeployedStudy("notes", tiny(SCENARIO | changes), None)
