"""A SuperLink's Grid, made safe against sites that are dead, late or faulty."""

import logging
import time
from collections.abc import Iterable, Iterator
from queue import Empty, SimpleQueue
from threading import Thread

from flwr.app import Message
from flwr.serverapp import Grid

from fedmeta.protocol.bundles import unbundle
from fedmeta.protocol.internals import BaseGrid

_POLL_SECONDS = 1.0

logger = logging.getLogger("fedmeta.server")


class DeadlineGrid(BaseGrid):
    """`send_and_receive` ends within `timeout`, and yields only readable replies from the nodes that were asked.

    Flower's own waits minutes past its timeout for a reply that was cut off, and raises on one that it cannot parse.
    """

    def __init__(self, grid: Grid, timeout: float) -> None:
        self._grid, self._run, self._timeout = grid, grid.run, timeout

    def online(self) -> dict[str, int]:
        """The node id of each connected site, by the name that it was registered under."""
        return {node.name or f"node-{node.node_id}": node.node_id for node in self._grid.get_nodes()}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        online, timeout = set(self.get_node_ids()), timeout or self._timeout
        requests = [message for message in messages if message.metadata.dst_node_id in online]
        for request in requests:
            # Left to live on, it would cost a late site a participation whose update nobody reads.
            request.metadata.ttl = timeout
        self.push_messages(requests)
        deadline = time.monotonic() + timeout
        replies: SimpleQueue[Message | None] = SimpleQueue()
        for request in requests:
            Thread(target=self._fetch, args=(request, deadline, replies), daemon=True).start()
        try:
            for _ in requests:
                if (reply := replies.get(timeout=max(0, deadline - time.monotonic()))) is not None:
                    yield reply
        except Empty:
            return

    def _fetch(self, request: Message, deadline: float, replies: SimpleQueue[Message | None]) -> None:
        reply = None
        try:
            reply = self._await_reply(request, deadline)
        except Exception as error:
            logger.warning("the reply of node %d cannot be read: %r", request.metadata.dst_node_id, error)
        finally:
            replies.put(reply)

    def _await_reply(self, request: Message, deadline: float) -> Message | None:
        while time.monotonic() < deadline:
            for reply in self.pull_messages([request.metadata.message_id]):
                # The SuperLink answers for a node that is gone. A site could also write another's id here.
                if reply.metadata.src_node_id != request.metadata.dst_node_id:
                    return None
                if reply.has_content():
                    unbundle(reply.content)
                return reply
            time.sleep(_POLL_SECONDS)
        return None

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)
