"""A federation of the public clients alone, on which tuning is free."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fedmeta.data.digest import digest
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.records import Records
from fedmeta.errors import InputError

_CLIENTS_PER_VALIDATION_CLIENT = 4


@dataclass(frozen=True)
class _Store:
    by_client: Mapping[str, Records]

    def records(self, client: str) -> Records:
        return self.by_client[client]

    def size(self, client: str) -> int:
        return len(self.by_client[client])


def public_federation(whole: Federation, *, hold_out_clients: bool) -> Federation:
    """It holds no private client's records. A generated store holds none at all: it makes them on demand."""
    clients = whole.public
    if len(clients) < 1 + hold_out_clients:
        raise InputError(
            f'sweep.clients = "public" needs public clients to train and to score, and {whole.name} has '
            f"{len(clients)}; list enough clients who agreed in data.public_clients"
        )
    # A larger public share adds clients at the front, so the last ones stay the validation clients.
    cut = len(clients) - (max(1, len(clients) // _CLIENTS_PER_VALIDATION_CLIENT) if hold_out_clients else 0)
    return replace(
        whole,
        name=f"the public clients of {whole.name}",
        public=(),
        training=clients[:cut],
        validation=clients[cut:],
        test=(),
        fingerprint=digest(whole.fingerprint, "public clients"),
        warnings=(),
        store=whole.store if whole.generated else _Store({client: whole.records(client) for client in clients}),
    )
