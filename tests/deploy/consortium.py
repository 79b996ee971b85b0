"""Real sites that know each other's masking keys, and a coordinator that a test may make dishonest."""

from types import SimpleNamespace

import numpy as np
import torch
from flwr.app import Message

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.masking_keys import ensure_masking_secret, masking_key
from fedmeta.masking.collector import Collector
from fedmeta.protocol.bundles import unbundle
from fedmeta.protocol.deadline_grid import DeadlineGrid
from fedmeta.protocol.internals import FIRST_NODE_ID, assign_id, begin_simulated_run, simulated_context
from fedmeta.protocol.masking import SECURE_STAGES, label_of, read_cells, read_masking, with_masking
from fedmeta.protocol.stages import TRAINING, message_type
from fedmeta.runs.aggregators import aggregator_for
from fedmeta.server.aggregation.interface import Round
from tests.deploy.hospital import Hospital

NAMES = ("east", "north", "south", "west")
ROOMY = {"budget.task_global": {"epsilon": 50.0, "delta": 1e-4}}


class Consortium:
    """It also stands in for the SuperLink."""

    def __init__(self, path, study, policy=None, **peers):
        self.study, self.run, self._replies = study, begin_simulated_run(), {}
        for name in NAMES:
            ensure_masking_secret(SiteFolder(path / name))
        self.keys = {name: masking_key(SiteFolder(path / name)) for name in NAMES}
        self.policy = ROOMY | {"secure_aggregation": {"sites": self.keys, **peers}} | (policy or {})
        self.sites = {name: Hospital(path / name, study, self.policy, 6 + 2 * at) for at, name in enumerate(NAMES)}
        self.nodes = {name: node for node, name in enumerate(NAMES, FIRST_NODE_ID)}
        self.north, self.before_answering = self.sites["north"], lambda name, kind: None

    def change_policy(self, changes):
        self.north.write_policy(self.policy | changes)
        self.north.restart()

    def add_up(self, round_=1, changes=None):
        """An honest round, by the aggregator and the grid of a deployed run."""
        aggregator = aggregator_for(self.study.prepare(dict.fromkeys(NAMES, 8)))
        request, total = self.north.request(changes, round_).content, torch.empty(self.north.parameters)
        exchanges = Round(round_, list(NAMES), request, DeadlineGrid(self, timeout=60), self.nodes)
        return aggregator.add_up(exchanges, total, None).updates, total

    def get_node_ids(self):
        return self.nodes.values()

    def get_nodes(self):
        return [SimpleNamespace(name=name, node_id=node) for name, node in self.nodes.items()]

    def push_messages(self, messages):
        for message in messages:
            assign_id(message, str(len(self._replies)))
            name = NAMES[(node := message.metadata.dst_node_id) - FIRST_NODE_ID]
            self.before_answering(name, message.metadata.message_type)
            self._replies[message.metadata.message_id] = self.sites[name].app(message, simulated_context(node))

    def pull_messages(self, ids):
        return [self._replies[each] for each in ids]


class ScriptedRound:
    """One message at a time. `requests` are what an honest coordinator would send next."""

    def __init__(self, consortium, round_=1, cohort=NAMES):
        self._sites, self._round, self.context = consortium.sites, round_, simulated_context(FIRST_NODE_ID)
        label, tolerance = label_of(consortium.north.request(None, round_).content), consortium.study.plan.sharing
        self.collector = Collector(tolerance.tolerance, label, cohort, None, consortium.north.parameters)
        self.requests, self._done = self.collector.requests(), 0

    def ask(self, stage, name="north", data=None, changes=None, round_=None, kind=None, ttl=None):
        site = self._sites[name]
        content = with_masking(site.request(changes, round_ or self._round).content, data or self.requests[name])
        reply = site.app(Message(content, FIRST_NODE_ID, kind or message_type(stage), ttl=ttl), self.context)
        if reply.has_content():
            unbundle(reply.content)
        return reply

    def receive(self, name, reply):
        cells = np.array(read_cells(reply)) if SECURE_STAGES[self._done] == TRAINING else None
        self.collector.receive(name, read_masking(reply), cells)

    def go_to(self, stage):
        for earlier in SECURE_STAGES[self._done : SECURE_STAGES.index(stage)]:
            for name in self.requests:
                self.receive(name, self.ask(earlier, name))
            self.close_stage()
        return self

    def close_stage(self):
        self.requests, self._done = self.collector.requests(), self._done + 1
