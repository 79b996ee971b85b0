"""A federation that is set up by the commands of docs/deployment.md, and then put under strain."""

import csv
import json
import math
import re
import shlex
import shutil
import threading
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from flwr.app import Message, RecordDict

import fedmeta
from fedmeta.client.app import FAILURE_TEXT
from fedmeta.data.generated.corpus import GeneratedCorpus
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.site.spending import spending
from fedmeta.privacy.ledger import read_spending
from fedmeta.protocol.arrays import to_record
from fedmeta.protocol.bundles import bundle_reply
from fedmeta.protocol.messages import write_update
from fedmeta.protocol.study import write_acceptance
from fedmeta.runs.folder import RunFolder
from tests.deploy.compose import Project
from tests.deploy.earlier import as_first_released
from tests.deploy.plans import changed, shorten_personalization
from tests.deploy.processes import ROOT, Program, environment, free_port, wait_for
from tests.deploy.supervisors import serve_until
from tests.deploy.tunnel import tunnel_to

pytestmark = pytest.mark.slow

SITES = {"north": "hospital-0", "south": "hospital-1"}
ROUNDS = 4
SCENARIO = {
    "data": {"source": "all-notes.csv", "record_column": "patient", "public": "public.jsonl", "vocabulary": 300},
    "model": {"embedding": 16, "hidden": 32},
    "client": {
        "nominal_records": 1500,
        "batch_size": 100,
        "windows": 1,
        "steps": 20,
        "max_participations": ROUNDS,
        "learning_rate": 40.0,
    },
    "server": {"cohort": 2, "learning_rate": 1.5, "timeout": 120},
    "privacy": {"protect": ["task_global"], "task_global": {"epsilon": 8.0, "delta": 1e-6, "clip": 0.1}},
    "evaluation": {"holdout": "records", "records": 100, "passes": 1, "baselines": ["unigram"]},
    "simulation": {"workers": 0},
}


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


class Machine:
    """An operator's shell. All but north's start from the first release's folder, and upgrade it."""

    def __init__(self, home, fedmeta_in, stack, way_out=None):
        self.home, self.folder, self._fedmeta_in, self._stack = home, home, fedmeta_in, stack
        self.output, self._way_out = "", way_out
        home.mkdir()

    def attempt(self, line):
        match shlex.split(line):
            case ["fedmeta", *arguments]:
                return self._fedmeta_in(self.folder, *arguments)
            case ["docker", "compose", "exec", service, "fedmeta", *arguments]:
                container = self.project[service]
                settings = self.project.proxies | {"FEDMETA_SUPERLINK": container.env["FEDMETA_SUPERLINK"]}
                return self._fedmeta_in(container.folder, *arguments, **settings)
            case ["docker", "compose", "logs", service]:
                wait_for(lambda: "once personalized" in self.project[service].log, "the scores", seconds=600)
                return 0, self.project[service].log, ""
            case ["docker", "compose", "up", "--detach", "--wait"]:
                if self.home.name != "north":
                    as_first_released(self.folder)
                    self.run("fedmeta deploy upgrade")
                if (site := SiteFolder(self.folder)).policy.exists():
                    shorten_personalization(site)
                self.project = self._stack.enter_context(
                    closing(Project(self.folder / "compose.yml", self.home / "vm", way_out=self._way_out))
                )
                self.project.up()
                self.project.wait_until_healthy()
            case ["cd", folder]:
                self.folder /= folder
            case _:
                pytest.fail(f"the page has a command that this test does not know: {line}")
        return 0, "", ""

    def run(self, lines):
        for line in lines.splitlines():
            status, out, err = self.attempt(line)
            assert status == 0, err
            self.output += out


class Federation:
    def __init__(self, root, fedmeta_in, stack):
        self.root, self.address = root, f"127.0.0.1:{free_port()}"
        self.tunnel = stack.enter_context(tunnel_to(self.address))
        self.coordinator = Machine(root / "hub", fedmeta_in, stack)
        self.sites = {name: Machine(root / name, fedmeta_in, stack, self.tunnel.url) for name in SITES}
        self._write_inputs()
        page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
        page = page.replace("fedmeta.example.org:8443", self.address)
        for place, lines in re.findall(r"```sh\n# on (.*?)\n(.*?)```", page, re.S):
            if place == "the coordinator":
                self.coordinator.run(lines)
                continue
            for name, site in self.sites.items():
                if place != "each site":
                    shutil.copy(site.folder / "keys" / "site.pub", self.coordinator.folder / "sites" / f"{name}.pub")
                    self.coordinator.run(lines.replace("north", name))
                else:
                    shutil.copytree(self.coordinator.folder / "invitations", site.home, dirs_exist_ok=True)
                    site.run(lines)
        self.run = RunFolder(self.coordinator.folder / "runs" / "study-1")

    def _write_inputs(self):
        """Only the simulation gets the file with every site's notes."""
        corpus = GeneratedCorpus(fedmeta.load_scenario({"data": {"source": "hospitals", "records": [2000, 1400]}}).data)
        everything, home = [], self.coordinator.home
        for name, hospital in SITES.items():
            texts = corpus.texts([hospital])
            patients = np.repeat(range(len(texts.rows_per_record)), texts.rows_per_record)
            rows = [
                {"patient": f"p{patient}", "text": text} for patient, text in zip(patients, texts.rows, strict=True)
            ]
            write_csv(self.sites[name].home / "notes.csv", rows)
            everything += [row | {"client": name} for row in rows]
        write_csv(self.root / "all-notes.csv", everything)
        lines = [json.dumps({"text": text}) + "\n" for text in corpus.public_texts().rows]
        (home / "held-out.jsonl").write_text("".join(lines[:500]))
        for folder in (home, self.root):
            (folder / "public.jsonl").write_text("".join(lines[500:]))
            (folder / "scenario.toml").write_text(tomli_w.dumps(SCENARIO))

    def control(self, arguments):
        return self.coordinator.attempt(f"docker compose exec superlink fedmeta deploy {arguments}")


@pytest.fixture(scope="module")
def federation(tmp_path_factory, fedmeta_in):
    with ExitStack() as stack:
        yield Federation(tmp_path_factory.mktemp("page"), fedmeta_in, stack)


def test_the_sites_train_to_the_end_as_accurately_as_a_simulation(federation):
    assert [entry["updates"] for entry in federation.run.read_metrics()] == [2] * ROUNDS
    assert f"round {ROUNDS}: 2 of 2 updates, epsilon spent: task-global" in federation.coordinator.output
    changes = {"seed": 0, "data.record_scope": "client"}
    simulated = fedmeta.run(federation.root / "scenario.toml", overrides=changes, out=federation.root / "simulated")
    scores = [
        json.loads((site.folder / "models/study-1/scores.json").read_text()) for site in federation.sites.values()
    ]
    words, expected = [each["scored_words"] for each in scores], simulated.metrics["accuracy"]
    assert sum(words) == simulated.metrics["scored_words"]
    for model in ("meta", "personalized"):
        deployed = np.average([each["accuracy"][model] for each in scores], weights=words)
        # A deployment takes no seed, so this cannot be exact.
        assert deployed == pytest.approx(expected[model], abs=0.025)
        assert expected[model] > expected["unigram"] + 0.035
    assert json.loads(federation.run.summary.read_text())["accuracy"]["meta"] > expected["unigram"]
    assert (
        json.loads(federation.run.privacy.read_text())["task_global"]
        == json.loads(simulated.guarantees.to_json())["task_global"]
    )


def test_the_sites_ledgers_match_the_servers(federation):
    server = {each.client: each for each in read_spending(federation.run.ledger)}
    for name, site in federation.sites.items():
        own = spending(site.folder)[0]
        assert (own.used, own.epsilons["task_global"]) == (server[name].participations, server[name].spend.task_global)
        assert f"{ROUNDS} of {ROUNDS} participations" in site.output
        assert "epsilon 8 and delta 1e-06 reserved, of epsilon 16 and delta 1e-05" in site.output
        assert "once personalized" in site.output


def test_only_a_sites_way_out_goes_through_its_proxy(federation):
    assert federation.tunnel.asked == {federation.address}


def test_no_private_key_or_note_reaches_the_coordinator(federation):
    held = b"".join(path.read_bytes() for path in federation.coordinator.folder.rglob("*") if path.is_file())
    for site in federation.sites.values():
        assert (site.folder / "keys" / "site").read_bytes().splitlines()[4] not in held
        assert (site.home / "notes.csv").read_bytes().splitlines()[1].partition(b",")[2] not in held


def test_a_coordinator_that_ships_other_code_and_asks_for_more_gets_no_more(federation, tmp_path):
    north, plan = federation.sites["north"], read_invitation(federation.sites["north"].folder).plan
    new = {"study": "new", "task_global.epsilon": 1.0}
    modest = new | {"training.steps": 1, "training.max_participations": 2, "training.batch_size": 1500}
    requests = {
        "no privacy": (new | {"task_global": None}, 1),
        "a larger epsilon": ({"task_global.epsilon": 9.0}, 6),
        "more participations": ({}, 6),
        "a replay": ({}, 1),
        "a study past the cap": (new | {"task_global.epsilon": 8.5}, 1),
        "a seed in the plan": (new | {"seed": 0}, 1),
        "an unlisted optimizer": (new | {"training.optimizer": "shipped:app"}, 1),
        "an oversized model": (new | {"task.model.hidden": 8192}, 1),
        "allowed": (modest, 1),
        "allowed again": (modest, 2),
    }
    job = {
        "site": "north",
        "parameters": plan.task.count_parameters(),
        "encoding": to_record({"any": np.zeros(1, np.float32)})["any"].stype,
        "requests": {
            name: {"plan": changed(plan, changes), "round": round_, "seed": 0}
            for name, (changes, round_) in requests.items()
        },
    }
    (tmp_path / "requests.json").write_text(json.dumps(job))
    connection = {
        "address": federation.coordinator.project["superlink"].env["FEDMETA_SUPERLINK"],
        "root-certificates": str(federation.coordinator.folder / "tls" / "ca.crt"),
    }
    (tmp_path / "config.toml").write_text(tomli_w.dumps({"superlink": {"own": connection}}))
    bundle = Path(__file__).with_name("other_code")
    command = ["flwr", "run", bundle, "own", "--run-config", f"requests='{tmp_path / 'requests.json'}'"]
    submission = Program(command, tmp_path, environment(tmp_path), tmp_path / "log").start()
    assert submission.finish() == 0, submission.log
    wait_for((tmp_path / "answers.json").exists, "the replies")

    answers = json.loads((tmp_path / "answers.json").read_text())
    first, second = np.array(answers.pop("allowed")), np.array(answers.pop("allowed again"))
    assert answers == {name: FAILURE_TEXT for name in requests if "allowed" not in name}
    assert "'shipped:app' is not in allow.optimizers" in north.project["runner"].log
    assert not list(north.home.rglob("shipped*"))
    # Two releases at (1, 1e-6) need a multiplier of 4.225 times the root of 2. Equal noise would cancel here.
    deviation = 40 * 0.1 * 4.225 * math.sqrt(2) / 1500
    assert (first - second).std() == pytest.approx(deviation * math.sqrt(2), rel=0.05)
    assert [(each.study.name, each.used) for each in spending(north.folder)] == [("study-1", ROUNDS), ("new", 2)]


def test_a_site_that_sends_nan_a_wrong_shape_or_nothing_does_not_spoil_or_hang_the_run(federation):
    settings = "--set client.max_participations=3 --set client.steps=1 --set privacy.task_global.epsilon=1"
    federation.coordinator.run(f"fedmeta deploy study ../scenario.toml faulty {settings} --set server.timeout=20")
    south, run = federation.sites["south"].project, RunFolder(federation.coordinator.folder / "runs" / "faulty")
    south.stop("runner")
    shapes = {name: each.shape for name, each in fedmeta.load_model(federation.run.path).named_parameters()}

    def faulty(message, context):
        kind, round_ = message.metadata.message_type, message.metadata.group_id
        if kind != "train":
            return Message(write_acceptance(1500) if kind == "query" else RecordDict(), reply_to=message)
        if round_ == "3":
            wait_for(lambda: len(run.read_metrics()) == 3, "the round to end without this site")
        update = {
            name: torch.full(shape, math.nan) if round_ == "1" else torch.ones(3) for name, shape in shapes.items()
        }
        return Message(write_update(update), reply_to=message)

    def serve():
        address, secret = f"127.0.0.1:{south.port('supernode', 9094)}", folder.runner_secret.read_bytes()
        serve_until(run.report.exists, address, secret, partial(bundle_reply, answer=faulty))

    folder = SiteFolder(federation.sites["south"].folder)
    threading.Thread(target=serve, daemon=True).start()
    status, out, err = federation.control("start faulty --watch")
    assert status == 0, err
    history = run.read_metrics()
    assert [(len(entry["cohort"]), entry["updates"]) for entry in history] == [(2, 1)] * 3
    assert history[2]["seconds"] >= 20
    assert [out.count(cause) for cause in ("it is not finite", "is not float32 of shape", "it never came")] == [1] * 3
    assert all(each.isfinite().all() for each in fedmeta.load_model(run.path).parameters())


def test_a_study_cannot_be_started_twice(federation):
    status, _, err = federation.control("start study-1")
    assert status == 2
    assert "fedmeta deploy resume" in err


def test_a_revoked_site_is_shut_out_for_good(federation):
    assert "north is registered with that key" in federation.control("register west sites/north.pub").err
    assert "not a site's public key" in federation.control("register west tls/server.key").err
    supernode = federation.sites["south"].project["supernode"]
    connected = supernode.process
    assert federation.control("revoke south").status == 0
    connected.wait(60)
    assert federation.control("sites").out == "north: online\nsouth: revoked\n"
    assert "was revoked" in federation.control("register south sites/south.pub").err


def test_a_site_says_when_the_coordinators_superlink_is_down(federation):
    network = federation.sites["north"].project["network"]
    assert network.is_healthy()
    federation.coordinator.project.stop("superlink")
    wait_for(lambda: not network.is_healthy(), "the probe to notice")
    assert "its SuperLink does not (HTTP 502)" in network.check_health().stdout
    assert "its SuperLink does not" in network.log
