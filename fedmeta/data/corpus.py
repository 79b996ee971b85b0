"""Rows of text, and the hash that fingerprints are made with."""

import hashlib
import json
from typing import NamedTuple


class Texts(NamedTuple):
    """Rows of text, with each record's rows together."""

    rows: list[str]
    rows_per_record: list[int]


def digest(*values: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
