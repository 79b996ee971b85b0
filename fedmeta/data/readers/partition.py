"""Deals the rows of a file that names no clients out to made-up ones.

A record's client follows from that record alone. By position, one more record would move all later ones.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from fedmeta.data.readers.ids import plain_ids
from fedmeta.data.readers.labels import NO_LABEL, plain_label


def made_up_clients(table: pl.DataFrame, labels: Sequence[str], clients: int, skew: float | None) -> pl.Series:
    """With `skew`, each label has its own shares of the clients, from a Dirichlet law that its spelling seeds."""
    keys = plain_ids(table["record"]) if "record" in table.columns else table["text"].str.strip_chars()
    hashes = b"".join([hashlib.sha256(key).digest()[:8] for key in keys.cast(pl.Binary).to_list()])
    positions = (np.frombuffer(hashes, ">u8") >> 11) / 2**53
    places = (positions * clients).astype(np.int64)
    if skew is not None:
        codes = table["label"].to_numpy()
        for code in set(codes.tolist()) - {NO_LABEL}:
            seed = list(hashlib.sha256(plain_label(labels[code]).encode()).digest())
            shares = np.random.RandomState(seed).dirichlet(np.full(clients, skew))  # Its draws never change.
            places[codes == code] = np.searchsorted(np.cumsum(shares)[:-1], positions[codes == code], "right")
    return "site-" + pl.Series("client", places + 1).cast(pl.String).str.zfill(len(str(clients)))
