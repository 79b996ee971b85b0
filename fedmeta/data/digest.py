"""The hash that fingerprints are made with."""

import hashlib
import json


def digest(*values: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
