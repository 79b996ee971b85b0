"""A client's side of one round. It trusts nothing that the server says."""

import secrets
import struct
from functools import lru_cache
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from fedmeta.masking import shamir
from fedmeta.masking.graph import Graph
from fedmeta.masking.identity import PUBLIC_BYTES, SEAL_BYTES, SIGNATURE_BYTES, Credentials, seal, unseal, verify
from fedmeta.masking.masks import apply_masks, pair_mask, seed_commitment, self_mask
from fedmeta.masking.shamir import SHARE_BYTES
from fedmeta.masking.wire import (
    HEADER_BYTES,
    KEY_BYTES,
    Clients,
    ProtocolError,
    Reader,
    Stage,
    digest,
    header,
    join_fields,
    pack_clients,
)
from fedmeta.privacy.tolerance import Tolerance

__all__ = ["KEY_BOX_BYTES", "SEED_BOX_BYTES", "Member", "ProtocolError"]

KEY_BOX_BYTES = SEAL_BYTES + KEY_BYTES + SHARE_BYTES
SEED_BOX_BYTES = SEAL_BYTES + SHARE_BYTES
_COUNTS = struct.Struct(">4I")


class Member:
    """Start with `begin`. Each stage is answered once and in order, and nothing after a refusal."""

    def __init__(self, credentials: Credentials, tolerance: Tolerance, label: bytes, roster: bytes) -> None:
        self._credentials = credentials
        self._label = label
        self._graph = _read_graph(tolerance, roster, credentials.draw)
        if credentials.name not in self._graph.index:
            raise ProtocolError("the cohort does not include this client")
        self._index = self._graph.index[credentials.name]
        self._context = self._graph.context(label)
        self._stage = Stage.OVER
        self._keyed = self._survivors = self._graph.flags([])
        self._secret = b""  # The private mask key until training, then the client's own share of its seed.
        self._links: dict[int, bytes] = {}
        self._key_shares: dict[int, bytes] = {}

    @classmethod
    def begin(cls, credentials: Credentials, tolerance: Tolerance, label: bytes, request: bytes) -> tuple[Self, bytes]:
        """Stage 1. The caller must never begin one label twice: two sums would give away their difference."""
        member = cls(credentials, tolerance, label, request[HEADER_BYTES:])
        return member, member._share_key(request)

    def _share_key(self, request: bytes) -> bytes:
        graph, identity = self._graph, self._credentials.identity
        reader = Reader(request, header(Stage.KEYS, self._context) + graph.roster)
        reader.finish()
        self._require_enough(graph.size, "are in the cohort")
        peers = [self._peer(name) for name in graph.names]
        if len(set(peers)) < graph.size:
            raise ProtocolError("two clients of the cohort have the same key")
        if peers[self._index] != identity.public:
            raise ProtocolError("the list of peers has another key for this client")
        self._links = {other: identity.link(peers[other], self._context) for other in graph.neighbours(self._index)}
        self._secret = shamir.new_secret()
        public = X25519PrivateKey.from_private_bytes(self._secret).public_key().public_bytes_raw()
        shares, subject = self._split(self._secret), self._subject(b"key share")
        boxes = [seal(link, self._index, subject, public + shares[other]) for other, link in self._links.items()]
        return self._answer(Stage.KEYS, public, *boxes)

    def mask(self, request: bytes, cells: NDArray[np.uint32]) -> bytes:
        """Stage 2. Masks the cells in place; a refusal leaves them as they were."""
        reader = self._enter(Stage.TRAINING, request)
        self._keyed = self._read_clients(reader, np.ones(self._graph.size, np.bool_), "sent keys")
        inbox = reader.pieces(self._graph.neighbours(self._index, self._keyed), KEY_BOX_BYTES)
        reader.finish()
        if cells.dtype != np.uint32 or cells.ndim != 1 or not cells.flags.writeable:
            raise ProtocolError("only a writable vector of uint32 can be masked")
        private, seed = X25519PrivateKey.from_private_bytes(self._secret), shamir.new_secret()
        masks, subject = [self_mask(self._context, seed, is_added=True)], self._subject(b"key share")
        for other, box in inbox.items():
            content = unseal(self._links[other], other, subject, box)
            masks.append(pair_mask(self._context, self._index, private, other, content[:KEY_BYTES]))
            self._key_shares[other] = content[KEY_BYTES:]
        # A holder that was told of other clients cannot open its share, so the self mask then stays on.
        shares, subject = self._split(seed), self._subject(b"seed share", self._keyed)
        boxes = [seal(self._links[other], self._index, subject, shares[other]) for other in inbox]
        self._secret = shares[self._index]
        apply_masks(cells, masks)
        return self._answer(Stage.TRAINING, seed_commitment(self._context, seed), *boxes)

    def confirm(self, request: bytes) -> bytes:
        """Stage 3. Signs the one set of survivors that this client will answer for."""
        reader = self._enter(Stage.CONFIRM, request)
        self._survivors = self._read_clients(reader, self._keyed, "sent updates")
        reader.finish()
        if not self._graph.is_connected(self._survivors):
            raise ProtocolError("too few survivors are left in one stretch of the ring")
        return self._answer(Stage.CONFIRM, self._credentials.identity.sign(self._statement(self._index)))

    def reveal(self, request: bytes) -> bytes:
        """Stage 4. Gives a share of each survivor's seed and of each drop-out's mask key, never both."""
        graph, reader = self._graph, self._enter(Stage.REVEAL, request)
        signers = np.flatnonzero(self._read_clients(reader, self._survivors, "signed", includes_self=False))
        signatures = reader.take(len(signers) * SIGNATURE_BYTES)
        inbox = reader.pieces(graph.neighbours(self._index, self._survivors), SEED_BOX_BYTES)
        reader.finish()
        checked = graph.ring.sampled_signatures if graph.ring else len(signers)
        for position in secrets.SystemRandom().sample(range(len(signers)), checked):
            signer, start = int(signers[position]), position * SIGNATURE_BYTES
            signature = signatures[start : start + SIGNATURE_BYTES]
            verify(self._peer(graph.names[signer]), self._statement(signer), signature)
        subject = self._subject(b"seed share", self._keyed)
        seed_shares = {other: unseal(self._links[other], other, subject, box) for other, box in inbox.items()}
        seed_shares[self._index] = self._secret
        shares = [
            seed_shares[owner] if self._survivors[owner] else self._key_shares[owner]
            for owner in graph.holders(self._index, self._keyed)
        ]
        return self._answer(Stage.REVEAL, *shares)

    def to_bytes(self) -> bytes:
        """As secret as the update. Store it after every call, refused or not, and never load an older one."""
        graph, tolerance = self._graph, self._graph.tolerance
        counts = _COUNTS.pack(self._stage, tolerance.cohort, tolerance.dropouts, tolerance.colluders)
        fields = [counts, join_fields([self._label, graph.roster]), self._owner_digest()]
        if self._stage != Stage.OVER:
            fields += [pack_clients(self._keyed), pack_clients(self._survivors), self._secret]
            fields += [*self._links.values(), *self._key_shares.values()]
        return b"".join(fields)

    @classmethod
    def from_bytes(cls, credentials: Credentials, data: bytes) -> Self:
        reader = Reader(data, b"")
        stage, cohort, dropouts, colluders = _COUNTS.unpack(reader.take(_COUNTS.size))
        tolerance = Tolerance(cohort=cohort, dropouts=dropouts, colluders=colluders)
        member = cls(credentials, tolerance, reader.field(), reader.field())
        if reader.take(KEY_BYTES) != member._owner_digest():
            raise ProtocolError("the stored round belongs to another client or draw")
        member._stage, graph = Stage(stage), member._graph
        if stage != Stage.OVER:
            member._keyed, member._survivors = reader.clients(graph.size), reader.clients(graph.size)
            member._secret = reader.take(SHARE_BYTES)
            member._links = reader.pieces(graph.neighbours(member._index), KEY_BYTES)
            member._key_shares = reader.pieces(graph.neighbours(member._index, member._keyed), SHARE_BYTES)
        reader.finish()
        return member

    def _enter(self, stage: Stage, request: bytes) -> Reader:
        # Only `_answer` reopens the round, so any exception on the way ends it.
        due, self._stage = self._stage, Stage.OVER
        if due != stage:
            raise ProtocolError(f"the {stage.name.lower()} stage is out of turn, or this client's round is over")
        return Reader(request, header(stage, self._context))

    def _answer(self, stage: Stage, *fields: bytes) -> bytes:
        self._stage = Stage(stage + 1)
        return header(stage, self._context) + b"".join(fields)

    def _read_clients(self, reader: Reader, earlier: Clients, deed: str, *, includes_self: bool = True) -> Clients:
        clients = reader.clients(self._graph.size)
        self._require_enough(int(clients.sum()), deed)
        if (clients & ~earlier).any():
            raise ProtocolError(f"the clients that {deed} include one that had dropped out")
        if includes_self and not clients[self._index]:
            raise ProtocolError(f"the clients that {deed} do not include this one")
        return clients

    def _require_enough(self, count: int, deed: str) -> None:
        if count < self._graph.tolerance.survivors:
            raise ProtocolError(f"{count} clients {deed}; there must be at least {self._graph.tolerance.survivors}")

    def _peer(self, name: str) -> bytes:
        public = self._credentials.peer(name)
        if public is None or len(public) != PUBLIC_BYTES:
            raise ProtocolError(f"{name[:80]!r} is not on this client's list of peers")
        return public

    def _split(self, secret: bytes) -> dict[int, bytes]:
        holders = self._graph.holders(self._index)
        return dict(zip(holders, shamir.split(secret, self._graph.threshold, len(holders)), strict=True))

    def _subject(self, purpose: bytes, *sets: Clients) -> bytes:
        return digest(purpose, self._context, *map(pack_clients, sets))

    def _statement(self, signer: int) -> bytes:
        return self._subject(b"survivors", self._keyed, self._survivors) + signer.to_bytes(4)

    def _owner_digest(self) -> bytes:
        return digest(b"stored round", self._context, self._credentials.identity.public)


@lru_cache(maxsize=4)
def _read_graph(tolerance: Tolerance, roster: bytes, draw: bytes | None) -> Graph:
    """A simulation's worker serves many members of one cohort."""
    try:
        return Graph(tolerance, roster.decode().split("\0"), draw)
    except ValueError as error:
        raise ProtocolError(f"the cohort cannot be used: {error}") from None
