"""Who masks with whom, and which drop-outs a round survives. A client is its index among the sorted names."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedmeta.masking.ring import choose_ring
from fedmeta.masking.wire import KEY_BYTES, Clients, digest
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.tolerance import Tolerance


class Graph:
    """Complete, or a ring of `tolerance.cohort` places, of which a smaller cohort leaves random ones empty."""

    def __init__(self, tolerance: Tolerance, cohort: Sequence[str], draw: bytes | None) -> None:
        self.tolerance = tolerance
        self.names = sorted(cohort)
        self.size = len(cohort)
        self.index = {name: index for index, name in enumerate(self.names)}
        if self.size > tolerance.cohort:
            raise ValueError(f"the cohort has {self.size} clients; it must have at most {tolerance.cohort}")
        if len(self.index) < self.size or any("\0" in name for name in cohort):
            raise ValueError("the cohort repeats a name, or has one with a null character")
        if draw is not None and len(draw) != KEY_BYTES:
            raise ValueError(f"the draw has {len(draw)} bytes; it must have {KEY_BYTES}")
        self.roster = "\0".join(self.names).encode()
        counts = f"{tolerance.cohort} {tolerance.dropouts} {tolerance.colluders}".encode()
        self._digest = digest(b"graph", counts, self.roster, draw or b"")
        self.ring = None if draw is None else choose_ring(tolerance)
        self.threshold = self.ring.threshold if self.ring else tolerance.survivors
        # The order depends on the whole cohort, so nobody can move one client by choosing the others.
        self._client_at = np.argsort(Stream(self._digest).uniform(tolerance.cohort), kind="stable")
        self._place_of = np.argsort(self._client_at)

    def context(self, label: bytes) -> bytes:
        """What every key, seal and signature of a round is bound to."""
        return digest(b"fedmeta secure aggregation 1", label, self._digest)

    def flags(self, indices: Collection[int]) -> Clients:
        clients = np.zeros(self.size, np.bool_)
        clients[list(indices)] = True
        return clients

    def holders(self, owner: int, among: Clients | None = None) -> list[int]:
        """The owner and its neighbours, in the order of the owner's shares."""
        if self.ring:
            places = self._place_of[owner] + np.arange(-self.ring.reach, self.ring.reach + 1)
            holders = self._client_at.take(places, mode="wrap")
            holders = holders[holders < self.size]
        else:
            holders = np.arange(self.size)
        indices: list[int] = (holders if among is None else holders[among[holders]]).tolist()
        return indices

    def neighbours(self, owner: int, among: Clients | None = None) -> list[int]:
        return [holder for holder in self.holders(owner, among) if holder != owner]

    def is_connected(self, survivors: Clients) -> bool:
        """Whether the honest survivors' masks tie them all together, whoever the colluders are."""
        return not self.ring or bool(self._stretches(survivors, self.ring.reach).min() > self.ring.stretch_colluders)

    def has_enough_shares(self, owners: Clients, revealers: Clients) -> bool:
        if not self.ring:
            return bool(revealers.sum() >= self.threshold)
        first_places = self._place_of[np.flatnonzero(owners)] - self.ring.reach
        return bool((self._stretches(revealers, 2 * self.ring.reach + 1)[first_places] >= self.threshold).all())

    def _stretches(self, clients: Clients, length: int) -> NDArray[np.int64]:
        """For each place, how many of the clients are in the stretch that starts there."""
        present = np.zeros(self.tolerance.cohort, np.int64)
        present[self._place_of[: self.size]] = clients
        running = np.cumsum(np.concatenate([present[-1:], present, present[: length - 1]]))
        return running[length:] - running[:-length]


def is_recoverable(
    tolerance: Tolerance, cohort: Sequence[str], draw: bytes | None, answered: Sequence[Collection[str]]
) -> bool:
    """Whether an honest round gives a sum, from the four nested sets of clients that answered its stages."""
    graph = Graph(tolerance, cohort, draw)
    keyed, survivors, signers, revealers = (graph.flags([graph.index[name] for name in names]) for names in answered)
    return (
        int(signers.sum()) >= tolerance.survivors
        and graph.is_connected(survivors)
        and graph.has_enough_shares(keyed, revealers)
    )
