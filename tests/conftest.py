import gc
import os
import uuid

import pytest
import torch

torch.set_num_threads(1)
gc.set_threshold(50_000)  # Each collection walks through all of torch's modules.
# Ray would put its workers behind every other test's processes.
os.environ.update(OMP_NUM_THREADS="1", RAY_worker_niceness="0")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# These take minutes, much of it waiting on other processes, so they start first and on different workers.
_LONGEST = (
    "test_demo",
    "test_operator_page",
    "test_stock_flower",
    "test_audit",
    "test_authentication",
    "test_ray",
    "test_cluster",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*_LONGEST, item.path.stem).index(item.path.stem))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's caches and ledger."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def own_ledger(tmp_path_factory):
    """Many tests read the same text, and none is to see what another has spent of it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "states" / uuid.uuid4().hex))
        yield
