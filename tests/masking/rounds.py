"""In-memory members, and an honest server to run them."""

import hashlib
from functools import cache

import numpy as np

from fedmeta.masking.collector import Collector
from fedmeta.masking.graph import Graph
from fedmeta.masking.identity import Credentials, Identity
from fedmeta.masking.member import Member
from fedmeta.masking.wire import Stage
from fedmeta.privacy.tolerance import Tolerance

DRAW = bytes(range(32))
COMPLETE = (Tolerance(cohort=9, dropouts=2, colluders=2), None)
RING = (Tolerance(cohort=30, dropouts=3, colluders=1), DRAW)


@cache
def identity(name):
    return Identity(hashlib.sha256(name.encode()).digest())


class Round:
    """Members are kept as bytes between stages, as in a simulation."""

    def __init__(self, tolerance, draw, *, label=b"round 1", size=5, empty_places=0):
        self.tolerance, self.draw, self.label = tolerance, draw, label
        self.names = [f"client-{index:03}" for index in range(tolerance.cohort - empty_places)]
        self.peers = {name: identity(name).public for name in self.names}
        self.graph = Graph(tolerance, self.names, draw)
        self.context = self.graph.context(label)
        generator = np.random.default_rng(0)
        self.vectors = {name: generator.integers(0, 2**32, size, np.uint32) for name in self.names}
        self.collector = Collector(tolerance, label, self.names[::-1], draw, size)
        self.states, self.masked, self.replies = {}, {}, {stage: {} for stage in Stage}

    def credentials(self, name):
        return Credentials(name, identity(name), self.peers.get, self.draw)

    def ask(self, stage, name, request):
        if stage == Stage.KEYS:
            member, reply = Member.begin(self.credentials(name), self.tolerance, self.label, request)
            self.states[name] = member.to_bytes()
        else:
            member = Member.from_bytes(self.credentials(name), self.states[name])
            try:
                if stage == Stage.TRAINING:
                    self.masked[name] = self.vectors[name].copy()
                    reply = member.mask(request, self.masked[name])
                else:
                    reply = member.confirm(request) if stage == Stage.CONFIRM else member.reveal(request)
            finally:
                self.states[name] = member.to_bytes()
        self.replies[stage][name] = reply
        return reply

    def answer(self, stage, requests, names):
        for name in names:
            reply = self.ask(stage, name, requests[name])
            self.collector.receive(name, reply, self.masked[name] if stage == Stage.TRAINING else None)

    def run_until(self, stage, answered=None):
        """Run the stages before this one, and give its requests."""
        for earlier in map(Stage, range(1, stage)):
            requests = self.collector.requests()
            self.answer(earlier, requests, answered[earlier - 1] if answered else requests)
        return self.collector.requests() if stage != Stage.OVER else {}

    def total(self, answered=None):
        self.run_until(Stage.OVER, answered)
        return self.collector.total().tolist()

    def plain_sum(self, names):
        columns = zip(*(self.vectors[name].tolist() for name in names), strict=True)
        return [sum(column) % 2**32 for column in columns]
