"""Faults below the level of an update, which a real SuperNode cannot be made to produce on cue."""

import threading

import numpy as np
import pytest
from flwr.app import Message, MessageType, RecordDict

from fedmeta import FedmetaError
from fedmeta.deploy.coordinator.roster import Roster
from fedmeta.protocol.arrays import to_record
from fedmeta.protocol.bundles import bundle_reply
from fedmeta.protocol.deadline_grid import DeadlineGrid
from fedmeta.protocol.internals import assign_id, begin_simulated_run
from fedmeta.server.settings import ServerSettings

SOUND, CUT_OFF, UNREADABLE, IMPOSTOR, NO_BUNDLE, OFFLINE = range(2, 8)


class FaultyLink:
    def __init__(self):
        self.run = begin_simulated_run()
        self.pushed, self.released = {}, threading.Event()

    def get_node_ids(self):
        return range(SOUND, OFFLINE)

    def get_nodes(self):
        return []

    def push_messages(self, messages):
        for message in messages:
            assign_id(message, str(message.metadata.dst_node_id))
            self.pushed[message.metadata.message_id] = message

    def pull_messages(self, ids):
        request = self.pushed[ids[0]]
        node, update = request.metadata.dst_node_id, to_record({"a": np.zeros(2, np.float32)})
        if node == CUT_OFF:
            self.released.wait()
        if node == UNREADABLE:
            raise ValueError("not a message")
        if node == IMPOSTOR:
            request = Message(RecordDict(), SOUND, MessageType.TRAIN)
        reply = Message(RecordDict({"update": update}), reply_to=request)
        return [reply if node == NO_BUNDLE else bundle_reply(request, None, lambda *_: reply)]


def test_only_sound_replies_come_through_and_a_stuck_one_ends_with_the_timeout():
    link = FaultyLink()
    requests = [Message(RecordDict(), node, MessageType.TRAIN) for node in range(SOUND, OFFLINE + 1)]
    replies = list(DeadlineGrid(link, timeout=2).send_and_receive(requests))
    link.released.set()
    assert [reply.metadata.reply_to_message_id for reply in replies] == [str(SOUND)]
    assert {int(node): each.metadata.ttl for node, each in link.pushed.items()} == dict.fromkeys(link.get_node_ids(), 2)


def test_a_run_stops_rather_than_spend_rounds_without_its_quorum():
    roster = Roster(DeadlineGrid(FaultyLink(), timeout=1), ServerSettings(quorum=2, timeout=1.0))
    with pytest.raises(FedmetaError, match="0 sites are connected, and the study needs 2"):
        roster.await_quorum()
