import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.stats import chisquare

from fedmeta.masking.masks import Mask, apply_masks
from fedmeta.masking.wire import Stage
from fedmeta.privacy import randomness
from tests.masking.rounds import COMPLETE, Round


@pytest.mark.parametrize("uses_gcm", [False, True])
@pytest.mark.parametrize("size", [0, 1, 5, 2**16, 100_003])
def test_masks_are_aes_counter_streams_across_pieces(monkeypatch, size, uses_gcm):
    monkeypatch.setattr(randomness, "_IS_GCM_QUICKER", uses_gcm)

    def stream(key):
        cipher = Cipher(algorithms.AES(key), modes.CTR((2).to_bytes(16))).encryptor()
        return np.frombuffer(cipher.update(bytes(4 * size)), "<u4")

    cells, first, second = np.arange(size, dtype=np.uint32), b"a" * 32, b"b" * 32
    expected = cells + stream(first) - stream(second)
    apply_masks(cells, [Mask(first, is_added=True), Mask(second, is_added=False)])
    assert (cells == expected).all()


def looks_uniform(cells):
    counts = [np.bincount(column, minlength=256) for column in cells.view(np.uint8).reshape(-1, 4).T]
    return chisquare(counts, axis=1).pvalue.min() > 1e-9


def test_masked_zeros_look_uniform_and_so_do_their_sum_and_a_rerun():
    runs = [Round(*COMPLETE, size=100_000) for _ in range(2)]
    for run in runs:
        for vector in run.vectors.values():
            vector[:] = 0
        run.run_until(Stage.CONFIRM)
    first, again = (run.masked[run.names[0]] for run in runs)
    assert looks_uniform(first)
    assert looks_uniform(first - again)
    assert looks_uniform(sum(runs[0].masked.values()))
    first[::100] = 0  # The test's power: it sees one unmasked value in a hundred.
    assert not looks_uniform(first)
