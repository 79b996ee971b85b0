"""The real site app, in process."""

import json
import time

import pytest
import tomli_w
import torch
from flwr.app import Message, MessageType

from fedmeta.client.app import FAILURE_TEXT
from fedmeta.deploy.apps import client_app
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.keys import ensure_runner_secret
from fedmeta.deploy.site.app import Site
from fedmeta.deploy.site.setup import create_ledger
from fedmeta.protocol.bundles import unbundle
from fedmeta.protocol.internals import FIRST_NODE_ID, simulated_context
from fedmeta.protocol.messages import write_request
from tests.deploy.plans import changed, with_changes

POLICY = {
    "data": {"file": "notes.jsonl", "record_column": "patient", "nominal_records": 8, "window": 5},
    "budget": {"task_global": {"epsilon": 5.0, "delta": 1e-4}},
    "evaluation": {"records": 2, "steps": 2},
}
LOCAL = {"epsilon": 2.0, "delta": 1e-5, "clip": 0.1}


class Clock:
    """It moves only by sleeping, or when a test says that some work took time."""

    now = woke = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now, self.woke = self.now + seconds, time.time()


class Hospital:
    def __init__(self, path, study, policy=None, patients=10):
        self.path, self.plan, self.parameters = path, study.plan, study.plan.task.count_parameters()
        path.mkdir(exist_ok=True)
        words = [study.vocabulary.word(index) for index in range(2, 7)]
        # The two that are held back differ from the others, since a copy is not scored.
        notes = [" ".join(words if patient < patients - 2 else words[::-1]) for patient in range(patients)]
        rows = ({"patient": patient, "text": note} for patient, note in enumerate(notes) for _ in range(3))
        (path / "notes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (path / "tokenizer.json").write_text(study.tokenizer_json)
        self.write_policy(policy)
        create_ledger(path)
        ensure_runner_secret(SiteFolder(path).runner_secret)
        self.restart()

    @classmethod
    def in_folder(cls, path, plan, parameters):
        """One that `deploy site` has made."""
        site = cls.__new__(cls)
        site.path, site.plan, site.parameters = path, plan, parameters
        site.restart()
        return site

    def write_policy(self, changes=None):
        (self.path / "policy.toml").write_text(tomli_w.dumps(with_changes(POLICY, changes or {})))

    def restart(self):
        self.site = Site(self.path)
        self.app = self.site.client_app()

    def request(self, changes=None, round_=1, kind=MessageType.TRAIN, weights=None, ttl=None):
        weights = torch.full([self.parameters], 0.01) if weights is None else weights
        content = write_request(self.plan, round_, weights)
        content["config"]["plan"] = changed(self.plan, changes or {})
        return Message(content, FIRST_NODE_ID, kind, ttl=ttl)

    def ask(self, *arguments, **options):
        reply = self.app(self.request(*arguments, **options), simulated_context(FIRST_NODE_ID))
        if reply.has_content():
            unbundle(reply.content)
        return reply

    def ask_a_stock_node(self, load, *arguments, **options):
        context = simulated_context(FIRST_NODE_ID)
        context.node_config = {"site": str(self.path)}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fedmeta.deploy.apps.show_logs", lambda: None)
            return client_app(load)(self.request(*arguments, **options), context)

    def trains(self, *arguments, **options):
        reply = self.ask(*arguments, **options)
        assert reply.has_content() or reply.error.reason == FAILURE_TEXT
        return reply.has_content()

    def update(self, *arguments):
        arrays = self.ask(*arguments).content["update"].values()
        return torch.cat([torch.frombuffer(bytearray(array.data), dtype=torch.float32) for array in arrays])
