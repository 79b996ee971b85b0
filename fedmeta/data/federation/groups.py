"""Splits a roster into public, training, validation and test clients."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fedmeta.data.federation.public_clients import PublicList
from fedmeta.data.settings import DataSettings
from fedmeta.errors import InputError


class Groups(NamedTuple):
    public: tuple[str, ...]
    training: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


class _Clients(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def record_unit(self) -> str: ...

    def roster(self, min_records: int) -> list[str]: ...


def form_groups(
    corpus: _Clients, settings: DataSettings, hold_out_clients: bool, listed_public: Collection[str] = ()
) -> Groups:
    """A listed client is public whatever its size: its text is of use, and it does not train."""
    roster = corpus.roster(settings.min_records)
    if not roster:
        raise InputError(
            f"no client of {corpus.name} has data.min_records = {settings.min_records} records "
            f"(a record is {corpus.record_unit}); lower data.min_records"
        )
    listed = set(listed_public)
    groups = split_roster(
        [client for client in roster if client not in listed],
        public=settings.public_fraction or 0,
        validation=settings.validation_fraction if hold_out_clients else 0,
        test=settings.test_fraction if hold_out_clients else 0,
    )
    if listed:
        groups = groups._replace(public=split_roster(list(listed), public=1, validation=0, test=0).public)
    if not groups.training:
        raise InputError(
            f"no client of {corpus.name} is left to train ({len(groups.public)} public, "
            f"{len(groups.validation)} validation, {len(groups.test)} test); make fewer clients public, lower "
            'data.validation_fraction or data.test_fraction, or set evaluation.holdout = "records"'
        )
    if settings.public_fraction is not None and not groups.public:
        raise InputError(
            f"data.public_fraction is {settings.public_fraction:g}, which catches none of the {len(roster)} "
            f"clients of {corpus.name}; give data.public_clients, data.public or data.tokenizer in its place"
        )
    return groups


def form_generated_groups(corpus: _Clients, settings: DataSettings, hold_out_clients: bool) -> Groups:
    everyone = corpus.roster(0) if settings.public_clients else ()
    listed = PublicList(settings).among({client: client for client in everyone})
    return form_groups(corpus, settings, hold_out_clients, listed)


def split_roster(roster: Sequence[str], *, public: float, validation: float, test: float) -> Groups:
    """Place each client in [0, 1) by its id alone, and cut that line into test, validation, training, public.

    Test and public lie at opposite ends, so that neither moves when another fraction changes.
    """
    hashes = b"".join([hashlib.sha256(client.encode()).digest()[:8] for client in roster])
    positions = (np.frombuffer(hashes, dtype=">u8") >> 11) / 2**53
    order = np.argsort(positions)
    clients = tuple(np.array(roster, dtype=object)[order])
    held_out = test + validation
    test_end, validation_end, training_end = np.searchsorted(
        positions[order], [test, held_out, max(held_out, 1 - public)]
    )
    return Groups(
        public=clients[training_end:],
        training=clients[validation_end:training_end],
        validation=clients[test_end:validation_end],
        test=clients[:test_end],
    )
