"""Which sites take part in a study, and which of them are connected."""

import logging
import time
from collections.abc import Callable, Iterable
from itertools import count

from flwr.app import Message, MessageType, RecordDict

from fedmeta.deploy.site.costs import calibrated
from fedmeta.errors import FedmetaError, InputError
from fedmeta.privacy.provenance import Provenance
from fedmeta.privacy.settings import Sharing
from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.deadline_grid import DeadlineGrid
from fedmeta.protocol.internals import FIRST_NODE_ID
from fedmeta.protocol.plan import Plan
from fedmeta.protocol.study import WORDS, attach_provenance, read_acceptance, read_words, write_offer
from fedmeta.server.settings import ServerSettings

_POLL_SECONDS = 1.0

logger = logging.getLogger("fedmeta.server")


class Roster:
    def __init__(self, grid: DeadlineGrid, settings: ServerSettings, sharing: Sharing | None = None) -> None:
        self._grid, self._timeout = grid, settings.timeout
        self._quorum = max(settings.quorum or 1, sharing.tolerance.survivors if sharing else 1)
        self.nodes: dict[str, int] = {}
        """Each site's node id, kept up to date: a site that is given a new key gets a new one."""

    def enrol(self, plan: Plan, expected: int, least_sites: int = 1) -> dict[str, int]:
        """Offers the study to the connected sites. Returns the nominal size of each that accepts it."""
        online = self._wait(lambda online: len(online) >= expected)
        # Accepting costs a site the study's whole budget, so nobody is asked in vain.
        self._require_quorum(len(online), "are connected", least_sites)
        replies, sizes = self._ask(online, lambda site: write_offer(plan, site, online), MessageType.QUERY), {}
        for site in online:
            try:
                if site not in replies:
                    raise MalformedMessageError("it did not answer")
                size = read_acceptance(replies[site])
                calibrated(plan.model_dump_json(), size)
                sizes[site] = size
            except (MalformedMessageError, InputError) as error:
                logger.warning("the site %r is left off the roster: %s", site, error)
        self._require_quorum(len(sizes), "accepted the study (a site's own log says why it refused)", least_sites)
        return sizes

    def gather(self, sites: Iterable[str]) -> None:
        """Waits for all of these, or for the timeout."""
        # Until a site connects, its messages go to an id that no node has.
        self.nodes.update(zip(sites, count(FIRST_NODE_ID)))
        self._wait(lambda online: online.keys() >= self.nodes.keys())

    def ask_for_words(self, plan: Plan, least_sites: int) -> list[list[str]]:
        """Those of each site on the roster that answers."""
        assert plan.private_vocabulary is not None
        kind, lists = f"{MessageType.QUERY}.{WORDS}", []
        replies = self._ask(self.nodes, lambda site: write_offer(plan, site, self.nodes), kind)
        for site in self.nodes:
            try:
                if site not in replies:
                    raise MalformedMessageError("it did not answer")
                lists.append(read_words(replies[site], plan.private_vocabulary.words))
            except MalformedMessageError as error:
                logger.warning("the vocabulary has no words from the site %r: %s", site, error)
        if len(lists) < least_sites:
            raise FedmetaError(
                f"{len(lists)} sites named their words, and the vocabulary needs {least_sites}. Starting the study "
                "again costs them nothing more"
            )
        return lists

    def await_quorum(self) -> None:
        """A round that cannot count would still be spent, so the run stops before it."""
        online = self._wait(lambda online: len(online.keys() & self.nodes.keys()) >= self._quorum)
        self._require_quorum(len(online.keys() & self.nodes.keys()), "are connected")

    def deliver(self, final_model: RecordDict, provenance: Provenance) -> None:
        attach_provenance(final_model, provenance)
        replies = self._ask(self.nodes, lambda _: final_model, MessageType.EVALUATE)
        if missed := [site for site in self.nodes if site not in replies or replies[site].has_error()]:
            logger.warning("the final model did not reach %s; resuming the study sends it again", ", ".join(missed))

    def _ask(self, nodes: dict[str, int], content_for: Callable[[str], RecordDict], kind: str) -> dict[str, Message]:
        sites = {node: site for site, node in nodes.items()}
        replies = self._grid.send_and_receive(Message(content_for(site), node, kind) for node, site in sites.items())
        return {sites[reply.metadata.src_node_id]: reply for reply in replies}

    def _wait(self, is_enough: Callable[[dict[str, int]], bool]) -> dict[str, int]:
        deadline = time.monotonic() + self._timeout
        while not is_enough(online := self._grid.online()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self.nodes.update({site: node for site, node in online.items() if site in self.nodes})
        return online

    def _require_quorum(self, sites: int, which: str, least_sites: int = 1) -> None:
        if sites < (needed := max(self._quorum, least_sites)):
            raise FedmetaError(f"{sites} sites {which}, and the study needs {needed}")
