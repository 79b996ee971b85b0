"""Benchmarks. Run each from the repository root, as `python -m benchmarks.NAME`."""

import os
from tempfile import TemporaryDirectory

# Their data is public or generated, so their runs do not belong in the ledger of the user's own data.
_STATE = TemporaryDirectory(prefix="fedmeta-benchmark-")
os.environ["XDG_STATE_HOME"] = _STATE.name
