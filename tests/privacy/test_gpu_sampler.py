"""The sampler for a GPU: on a real one where there is one, and else in Triton's interpreter."""

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedmeta.errors import FedmetaError
from fedmeta.kernels import aes
from fedmeta.privacy import gpu_sampler, noise
from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import SeededKeys, Stream
from tests.privacy.test_grid import HIGHEST, LOWEST, true_cell, true_normals

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
KEY = bytes(range(100, 228, 4))
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def few_programs(monkeypatch):
    """The interpreter runs one after another."""
    if DEVICE.type == "cpu":
        monkeypatch.setattr(aes, "_BLOCKS_PER_PROGRAM", 2**14)
        monkeypatch.setattr(gpu_sampler, "_PAIRS_PER_PROGRAM", 2**14)


def true_words(stream, first, count):
    blocks = range(first // 4, (first + count) // 4 + 1)
    counters = b"".join(stream.to_bytes(8) + block.to_bytes(8) for block in blocks)
    made = Cipher(algorithms.AES(KEY), modes.ECB()).encryptor().update(counters)
    return np.frombuffer(made, "<i4")[first % 4 :][:count]


def noised(values, deviation, stream, **options):
    there = torch.tensor(values, device=DEVICE)
    add_gaussian(there, deviation, stream, **options)
    return there.cpu().numpy()


def choose_bits(monkeypatch, radii, angles, finer):
    """Returns each pair's normals. All of the second stream but `finer` is zero, and so is the further key."""
    noise.gpu_sampler(DEVICE, torch.float32), noise.gpu_sampler(DEVICE, torch.float64)

    def key_streams(key, first_word, words, streams, device):
        bits = np.zeros((streams, words), np.int32)
        bits[:, : 2 * len(radii)] = np.concatenate([radii, angles]), np.transpose(finer).ravel()
        return torch.tensor(bits, device=device)

    monkeypatch.setattr(gpu_sampler, "key_streams", key_streams)
    further = Stream(bytes(32))
    rest = [(further.integer(), further.integer()) for _ in range(4)]
    return [
        true_normals(int(r), int(a), [list(map(int, f)), *rest]) for r, a, f in zip(radii, angles, finer, strict=True)
    ]


@pytest.mark.parametrize("first", [0, 7, 4 * 2**31 - 99, 4 * 2**32 - 99, 2**50 + 1])
def test_the_key_streams_are_aes_of_their_counters(first):
    made = aes.key_streams(KEY, first, 3001, 2, DEVICE).cpu().numpy()
    assert np.array_equal(made, [true_words(stream, first, 3001) for stream in (0, 1)])


@pytest.mark.parametrize("used", [0, 4, 5, 20_000])
def test_words_that_are_set_aside_are_never_drawn_again(used):
    stream, later = Stream(KEY), np.empty(9, np.int32)
    stream.fill(np.empty(used, np.uint8))
    first = -(-used // 4)
    assert (stream.set_aside(11), stream.set_aside(2)) == ((KEY, first), (KEY, first + 11))
    stream.fill(later)
    assert np.array_equal(later, true_words(0, first + 13, 9))
    assert stream.set_aside(1) == (KEY, first + 22)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_successive_releases_have_the_cpus_bits_at_any_length_and_size(dtype):
    random, (on_cpu, on_gpu) = np.random.default_rng(0), (Stream(KEY), Stream(KEY))
    for count, size in ((0, 1), (1, 1), (2, 0), (301, 1e-42), (300, 1e4), (65_539, 1)):
        values = (size * random.standard_normal(count)).astype(dtype)
        found = noised(values, 0.3, on_gpu, scale=-0.7)
        add_gaussian(values, 0.3, on_cpu, scale=-0.7)
        assert found.tobytes() == values.tobytes()
        assert on_gpu.integer() == on_cpu.integer()


def test_a_step_moves_the_weights_as_on_the_cpu_and_touches_nothing_beside_its_values():
    expected = np.random.default_rng(0).standard_normal((2, 103), np.float32)
    found = torch.tensor(expected, device=DEVICE)
    for values, onto in (expected[:, 1:-1], found[:, 1:-1]):
        add_gaussian(values, 2.0, Stream(KEY), scale=-0.3, onto=onto)
    assert found.cpu().numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-8, 1e-9])
def test_a_sum_near_an_edge_lands_in_the_cell_that_both_streams_give(distance):
    words, finer = (true_words(stream, 0, 200).tolist() for stream in (0, 1))
    normals = [true_normals(words[i], words[100 + i], [(finer[i], finer[100 + i])]) for i in range(100)]
    normals, sides = np.transpose(normals).ravel(), np.random.default_rng(0).choice([-distance, distance], 200)
    values = (0.5 + sides - [float(16 * 1.97 * z % 1) for z in normals]) / 16
    cells = [true_cell(value, normal, 1.97) for value, normal in zip(values, normals, strict=True)]
    assert (16 * noised(values, 1.97, Stream(KEY))).tolist() == cells


@pytest.mark.parametrize("distance", [1e-12, 1e-15])
def test_a_sum_that_float64_cannot_place_lands_in_the_cell_of_the_real_sum(monkeypatch, distance):
    random = np.random.default_rng(0)
    for _ in range(12):
        radius, angle, *finer = random.integers(LOWEST, HIGHEST, 4)
        (normals,) = choose_bits(monkeypatch, [radius], [angle], [finer])
        values = (0.5 + random.choice([-distance, distance], 2) - [float(16 * 1.97 * z % 1) for z in normals]) / 16
        cells = [true_cell(value, normal, 1.97) for value, normal in zip(values, normals, strict=True)]
        assert noised(values, 1.97, Stream(KEY), scale=-0.3).tobytes() == (np.array(cells) * (-0.3 / 16)).tobytes()


@pytest.mark.parametrize("radius", [0, LOWEST, 1, 2, HIGHEST - 1, HIGHEST, -1])
@pytest.mark.parametrize("finer", [0, -1])
@pytest.mark.parametrize("count", [1, 2])
def test_the_ends_of_the_uniform_land_in_the_right_cell(monkeypatch, radius, finer, count):
    (normals,) = choose_bits(monkeypatch, [radius], [-987654321], [[finer, 5]])
    found = noised(np.full(count, -0.03, np.float32), 1.0, Stream(KEY))
    assert (16 * found).tolist() == [true_cell(np.float32(-0.03), normal, 1.0) for normal in normals[:count]]
    assert not np.signbit(found[found == 0]).any()


def test_pairs_that_are_left_in_doubt_get_their_own_noise_in_every_piece(monkeypatch):
    expected = np.random.default_rng(0).standard_normal(65_539, np.float32)
    noise.gpu_sampler(DEVICE, torch.float32)
    found, settle = torch.tensor(expected, device=DEVICE), gpu_sampler._settle
    bits = aes.key_streams(KEY, 0, 2 * (pieces := gpu_sampler.Pieces.of(65_539)).words, 2, DEVICE)
    settle(found, [[0, 0], [0, 16_384], [1, 3], [1, 16_384]], bits, pieces, 16.0, 16.0)
    (moved,) = np.nonzero(found.cpu().numpy() != expected)
    add_gaussian(expected, 1.0, Stream(KEY), scale=16)
    assert moved.tolist() == [0, 16_384, 16_385, 32_769, 32_773, 49_154, 49_158]
    assert np.array_equal(found.cpu().numpy()[moved], expected[moved])


SAMPLER = gpu_sampler.to_noised_cells
FAULTS = {
    "a deviation in float32": ("to_noised_cells", lambda v, d, *rest: SAMPLER(v, float(np.float32(d)), *rest)),
    "a counter of 32 bits": ("key_streams", lambda key, first, *rest: aes.key_streams(key, first % 2**34, *rest)),
    "no finer bits": (
        "key_streams",
        lambda *given: aes.key_streams(*given) * torch.tensor([[1], [0]]).int().to(DEVICE),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_gpu_whose_noise_is_not_the_cpus_is_refused(monkeypatch, fault):
    monkeypatch.setattr(gpu_sampler, *FAULTS[fault])
    noise.gpu_sampler.cache_clear()
    with pytest.raises(FedmetaError, match="did not give the CPU's noise"):
        noised(np.zeros(4, np.float32), 1.0, SeededKeys(0).stream())
