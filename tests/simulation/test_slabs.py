from contextlib import closing

import numpy as np
import pytest

from fedmeta.protocol.arrays import to_record
from fedmeta.protocol.internals import Packed
from fedmeta.simulation.slabs import Slabs, from_shared_memory, opened, to_shared_memory

pytestmark = pytest.mark.skipif(not Slabs.are_possible(), reason="slabs need Linux")


@pytest.fixture
def slabs():
    with closing(Slabs()) as slabs:
        yield slabs
    opened.cache_clear()


def test_arrays_cross_in_the_slab_or_else_in_the_outline(slabs):
    arrays = {
        "odd": np.arange(3, dtype=np.float32),
        "too large": np.arange(999),
        "empty": np.zeros((0, 4), np.float32),
        "strided": np.arange(12).reshape(3, 4).T,
    }
    loan = slabs.lend(4096)
    (arrived,) = from_shared_memory(
        to_shared_memory([Packed({"update": arrays}, {"config": {"round": 1}})], opened(loan.path)), loan.memory
    )
    assert arrived.configs == {"config": {"round": 1}}
    for name, array in arrived.arrays["update"].items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert np.shares_memory(array, loan.memory) == (name in ("odd", "strided"))


def test_a_slab_is_lent_again_only_when_no_message_holds_a_part_of_it(slabs):
    loan = slabs.lend(4096)
    path, record = (
        loan.path,
        to_record(from_shared_memory(to_shared_memory({"update": np.ones(4, np.float32)}, loan.memory), loan.memory)),
    )
    del loan
    other = slabs.lend(4096)
    assert other.path != path
    del record
    larger = slabs.lend(8192)
    assert larger.path != path
    assert slabs.lend(4096).path == path
