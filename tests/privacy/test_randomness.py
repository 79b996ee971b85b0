import itertools

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy import stats

from fedmeta.privacy import randomness
from fedmeta.privacy.randomness import SeededKeys, Stream, key_source
from tests.privacy.reference import assert_uncorrelated


@pytest.mark.parametrize("uses_gcm", [False, True])
@pytest.mark.parametrize("gcm_until", [randomness._GCM_UNTIL, 1 << 16])
def test_a_stream_is_aes_of_a_counter_that_never_restarts(monkeypatch, gcm_until, uses_gcm):
    monkeypatch.setattr(randomness, "_IS_GCM_QUICKER", uses_gcm)
    monkeypatch.setattr(randomness, "_GCM_UNTIL", gcm_until)
    key = bytes(range(32))
    counters = b"".join(block.to_bytes(16) for block in range(20_000))
    expected = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters)
    stream, parts = Stream(key), [np.ones(size, np.uint8) for size in (5, 310_000, 9_995)]
    for part in parts:
        stream.fill(part)
    assert np.concatenate(parts).tobytes() == expected


def test_a_seed_and_labels_repeat_their_stream():
    first, second = (key_source(0).stream(1, "ann", "noise").uniform(9) for _ in range(2))
    assert np.array_equal(first, second)


def test_seeds_rounds_clients_and_purposes_are_keyed_apart():
    choices = itertools.product([0, 2**32], [1, 2], ["ann", "bob"], ["sampling", "noise"])
    assert_uncorrelated(*(SeededKeys(seed).stream(*labels).uniform(10_000) for seed, *labels in choices))


@pytest.mark.parametrize(("first", "second"), [((1, "23"), (12, "3")), (("a", "b"), ('a", "b',)), ((1,), ("1",))])
def test_labels_that_read_alike_are_keyed_apart(first, second):
    assert SeededKeys(0).stream(*first).integer() != SeededKeys(0).stream(*second).integer()


def test_secret_keys_are_fresh_for_the_same_labels_and_are_not_kept():
    keys = key_source(None)
    draws = {source.stream(1, "ann", "noise").uniform(4).tobytes() for source in (keys, keys, key_source(None))}
    assert len(draws) == 3
    assert vars(keys) == {}


def test_uniforms_fill_the_unit_interval_with_53_bits():
    values = SeededKeys(0).stream().uniform(100_000)
    assert stats.kstest(values, "uniform").pvalue > 1e-3
    assert np.mean(values * 2**53 % 2) == pytest.approx(0.5, abs=0.01)
