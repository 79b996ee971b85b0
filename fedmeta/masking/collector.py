"""The server's side of one round: it passes sealed messages on, adds up masked vectors, and unmasks the sum."""

from array import array
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from fedmeta.errors import FedmetaError
from fedmeta.masking import shamir
from fedmeta.masking.graph import Graph
from fedmeta.masking.identity import SIGNATURE_BYTES, agree
from fedmeta.masking.masks import Mask, apply_masks, pair_mask, seed_commitment, self_mask
from fedmeta.masking.member import KEY_BOX_BYTES, SEED_BOX_BYTES
from fedmeta.masking.wire import KEY_BYTES, Clients, ProtocolError, Reader, Stage, header, pack_clients
from fedmeta.privacy.tolerance import Tolerance


class RoundLostError(FedmetaError):
    """The masks cannot be removed, so the round has no sum."""


class _Pieces:
    """A reply's pieces, one for each of some peers. Kept joined, since as objects they would take thrice the room."""

    def __init__(self, reader: Reader, peers: list[int], size: int) -> None:
        self._peers, self._size, self._joined = array("I", peers), size, reader.take(len(peers) * size)

    def __getitem__(self, peer: int) -> bytes:
        start = self._peers.index(peer) * self._size
        return self._joined[start : start + self._size]


class Collector:
    """For each of the four stages, call `requests` and then `receive` for each reply. Then call `total`."""

    def __init__(
        self, tolerance: Tolerance, label: bytes, cohort: Sequence[str], draw: bytes | None, size: int
    ) -> None:
        self._graph = Graph(tolerance, cohort, draw)
        self._context = self._graph.context(label)
        self._sum = np.zeros(size, np.uint32)
        self._stage: Stage | None = None
        self._awaited: set[str] = set()
        self._probe = X25519PrivateKey.generate()
        # By sender: what is for the server (a mask key, a commitment, a signature), and the latest pieces for peers.
        self._values: dict[Stage, dict[int, bytes]] = {stage: {} for stage in Stage}
        self._pieces: dict[int, _Pieces] = {}
        self._answered: dict[Stage, Clients] = {stage: self._graph.flags([]) for stage in Stage}

    @property
    def survivors(self) -> int:
        """How many clients' vectors are in the sum."""
        return len(self._values[Stage.TRAINING])

    def requests(self) -> dict[str, bytes]:
        """Close the stage under way, and give the next one's request for each client that is still in."""
        common, inboxes = self.requests_in_parts()
        return {client: common + inbox for client, inbox in inboxes.items()}

    def requests_in_parts(self) -> tuple[bytes, dict[str, bytes]]:
        """Their common start, and each one's rest. Joined, they would take memory in the square of the cohort."""
        graph, closed = self._graph, self._stage
        if closed is not None and closed >= Stage.REVEAL:
            raise RuntimeError("secure aggregation has only four stages")
        self._awaited = set()
        clients = sorted(self._values[closed]) if closed else list(range(graph.size))
        if len(clients) < graph.tolerance.survivors:
            deed = f"answered the {closed.name.lower()} stage" if closed else "are in the cohort"
            raise RoundLostError(f"{len(clients)} clients {deed}; there must be at least {graph.tolerance.survivors}")
        if closed == Stage.TRAINING and not graph.is_connected(self._answered[closed]):
            raise RoundLostError("too many neighbours dropped out of one stretch of the ring")
        self._stage = Stage(closed + 1) if closed else Stage.KEYS
        common = header(self._stage, self._context) + self._announcement(closed, clients)
        inboxes = {graph.names[client]: self._inbox(client) for client in clients}
        self._awaited = set(inboxes)
        if self._stage != Stage.CONFIRM:  # The seed shares wait for the last stage.
            self._pieces = {}
        return common, inboxes

    def _announcement(self, closed: Stage | None, clients: list[int]) -> bytes:
        if closed is None:
            return self._graph.roster
        if closed != Stage.CONFIRM:
            return pack_clients(self._answered[closed])
        signers = clients[: self._graph.tolerance.survivors]
        return pack_clients(self._graph.flags(signers)) + b"".join(self._values[closed][signer] for signer in signers)

    def _inbox(self, client: int) -> bytes:
        if self._stage not in (Stage.TRAINING, Stage.REVEAL):
            return b""
        senders = self._answered[Stage.KEYS if self._stage == Stage.TRAINING else Stage.TRAINING]
        return b"".join([self._pieces[sender][client] for sender in self._graph.neighbours(client, senders)])

    def receive(self, client: str, reply: bytes, cells: NDArray[np.uint32] | None = None) -> None:
        """Only a client's first reply to a stage counts. If it is malformed, the client has dropped out."""
        graph, stage = self._graph, self._stage
        if stage is None or client not in self._awaited:
            raise ProtocolError(f"no reply is awaited from {client!r}")
        self._awaited.remove(client)
        if (cells is not None) != (stage == Stage.TRAINING):
            raise ProtocolError("a masked vector must come with the training stage's reply, and with no other")
        if cells is not None and (cells.dtype != np.uint32 or cells.shape != self._sum.shape):
            raise ProtocolError(f"the masked vector must have {len(self._sum)} values of uint32")
        sender, keyed = graph.index[client], self._answered[Stage.KEYS]
        reader = Reader(reply, header(stage, self._context))
        if stage == Stage.KEYS:
            value, pieces = reader.take(KEY_BYTES), _Pieces(reader, graph.neighbours(sender), KEY_BOX_BYTES)
            agree(self._probe, value)  # An unfit key would otherwise show only when the sum is unmasked.
        elif stage == Stage.TRAINING:
            value, pieces = reader.take(KEY_BYTES), _Pieces(reader, graph.neighbours(sender, keyed), SEED_BOX_BYTES)
        elif stage == Stage.CONFIRM:
            value, pieces = reader.take(SIGNATURE_BYTES), None
        else:
            value, pieces = b"", _Pieces(reader, graph.holders(sender, keyed), shamir.SHARE_BYTES)
        reader.finish()
        self._values[stage][sender], self._answered[stage][sender] = value, True
        if pieces:
            self._pieces[sender] = pieces
        if cells is not None:
            self._sum += cells

    def total(self) -> NDArray[np.uint32]:
        """The survivors' sum, modulo 2^32."""
        if self._stage != Stage.REVEAL:
            raise RoundLostError("the round did not reach the reveal stage")
        self._awaited = set()
        if not self._graph.has_enough_shares(self._answered[Stage.KEYS], self._answered[Stage.REVEAL]):
            raise RoundLostError(f"fewer than {self._graph.threshold} holders of a secret answered the reveal stage")
        total = self._sum.copy()
        for owner in self._values[Stage.KEYS]:
            apply_masks(total, self._cancelling_masks(owner))
        return total

    def _cancelling_masks(self, owner: int) -> list[Mask]:
        """The opposite of a survivor's self mask, or the pair masks that a drop-out would have added."""
        graph, revealed, publics = self._graph, self._pieces, self._values[Stage.KEYS]
        holders = [(at, holder) for at, holder in enumerate(graph.holders(owner)) if holder in revealed]
        secret = shamir.combine({at: revealed[holder][owner] for at, holder in holders[: graph.threshold]})
        survivors = self._answered[Stage.TRAINING]
        if survivors[owner]:
            if seed_commitment(self._context, secret) == self._values[Stage.TRAINING][owner]:
                return [self_mask(self._context, secret, is_added=False)]
        else:
            private = X25519PrivateKey.from_private_bytes(secret)
            if private.public_key().public_bytes_raw() == publics[owner]:
                neighbours = graph.neighbours(owner, survivors)
                return [pair_mask(self._context, owner, private, other, publics[other]) for other in neighbours]
        raise RoundLostError(f"a client sent a wrong share of the secret of {graph.names[owner]!r}")
