"""A release must be exactly the real-valued Gaussian mechanism's, rounded to its grid."""

import math

import mpmath
import numba
import numpy as np
import pytest

from fedmeta.privacy import box_muller
from fedmeta.privacy.noise import add_gaussian, grid_for
from fedmeta.privacy.randomness import SeededKeys, Stream

LOWEST, HIGHEST = -(2**31), 2**31 - 1


class Chosen:
    """A stream whose first words are chosen: the radii, the angles, and then any finer bits."""

    def __init__(self, radii, angles, finer=()):
        self.first = np.concatenate([radii, angles, finer]).astype(np.int32)

    def fill(self, array):
        SeededKeys(0).stream().fill(array)
        array[: len(self.first)] = self.first
        self.bits = array.copy()


def true_normals(radius, angle, finer):
    """From the definition, with 100 digits. `finer` has pairs of further words, for the radius and the angle."""
    with mpmath.workdps(100):
        uniform, turn, unit = mpmath.mpf(radius & HIGHEST), mpmath.mpf((angle >> 1) + 2**30), mpmath.mpf(1)
        for of_uniform, of_turn in finer:
            unit /= 2**32
            uniform, turn = uniform + unit * (of_uniform % 2**32), turn + unit * (of_turn % 2**32)
        length, direction = (
            mpmath.sqrt(-2 * mpmath.log((uniform + unit / 2) / 2**31)),
            (turn + unit / 2) / 2**32 * mpmath.pi,
        )
        return (-1) ** (radius < 0) * length * mpmath.cos(direction), (-1) ** (angle & 1) * length * mpmath.sin(
            direction
        )


def true_cell(value, normal, deviation):
    with mpmath.workdps(100):
        return int(mpmath.nint((mpmath.mpf(float(value)) + deviation * normal) / grid_for(deviation)))


def all_bits_of_one_pair(stream):
    further = Stream(stream.bits[-8:].tobytes())
    return *stream.bits[:2].tolist(), [
        stream.bits[2:4].tolist(),
        *((further.integer(), further.integer()) for _ in range(4)),
    ]


@pytest.mark.parametrize("deviation", [1.0, 1.999, 2.0, 0.3, 1e-11, 1e18])
def test_the_grid_is_a_power_of_two_from_a_32nd_to_a_16th_of_the_deviation(deviation):
    assert math.log2(grid_for(deviation)).is_integer()
    assert 16 <= deviation / grid_for(deviation) < 32


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0.0, 1e-42, 1e-6, 1.0, 1e5, 1e12])
def test_every_release_is_on_the_grid_and_zero_has_one_sign(size, dtype):
    values = (size * np.random.default_rng(0).standard_normal(100_001)).astype(dtype)
    add_gaussian(values, 0.3, SeededKeys(0).stream())
    assert not (values % grid_for(0.3)).any()
    assert not np.signbit(values[values == 0]).any()
    assert size > 1 or (values == 0).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distance", [0.3, 1e-3, 1e-5, 1e-7, 1e-10, 1e-15])
@pytest.mark.slow
def test_a_sum_at_any_distance_from_an_edge_lands_in_the_cell_of_the_real_sum(distance, dtype):
    random, deviation = np.random.default_rng(0), 1.97
    for _ in range(40):
        stream = Chosen(*random.integers(LOWEST, HIGHEST, (3, 1)))
        add_gaussian(np.zeros(2), deviation, stream)
        normals = true_normals(*all_bits_of_one_pair(stream))
        edges = (0.5 + random.choice([-distance, distance], 2) - [float(16 * deviation * z % 1) for z in normals]) / 16
        values, onto = edges.astype(dtype), np.float32([0.1, -0.0])
        cells = [true_cell(value, normal, deviation) for value, normal in zip(values, normals, strict=True)]
        expected = np.array(cells, dtype) * dtype(-0.3 / 16)
        stepped = (onto + expected).astype(np.float32)

        add_gaussian(values.copy(), deviation, stream, scale=-0.3, onto=onto)
        add_gaussian(values, deviation, stream, scale=-0.3)
        # Bit for bit: the reply must not show how hard the cell was to find.
        assert (values.tobytes(), onto.tobytes()) == (expected.tobytes(), stepped.tobytes())


@pytest.mark.parametrize("radius", [0, LOWEST, 1, 1000, 2**19, HIGHEST - 2**19, HIGHEST - 1, HIGHEST, -1])
@pytest.mark.parametrize("finer", [0, -1, 12345])
@pytest.mark.parametrize("count", [1, 2])
def test_the_ends_of_the_uniform_land_in_the_right_cell(radius, finer, count):
    values, stream = np.full(count, 0.03, np.float32), Chosen([radius], [-987654321], [finer])
    add_gaussian(values, 1.0, stream)
    normals = true_normals(*all_bits_of_one_pair(stream))[:count]
    assert (16 * values).tolist() == [true_cell(np.float32(0.03), normal, 1.0) for normal in normals]
    assert (radius, finer, count) != (0, 0, 2) or np.hypot(*values) > 9.3


def test_a_piece_with_more_doubts_than_spare_bits_is_still_exact():
    random = np.random.default_rng(0)
    radii, angles = random.integers(2**12, 2**18, 30), random.integers(LOWEST, HIGHEST, 30)
    values = np.zeros(60, np.float32)
    add_gaussian(values, 1.0, Chosen(radii, angles))
    normals = np.array([true_normals(int(radius), int(angle), []) for radius, angle in zip(radii, angles, strict=True)])
    assert np.abs(values - normals.T.ravel().astype(float)).max() < 1 / 32 + 1e-4


@pytest.mark.parametrize("pairs", [32_768, 32_500], ids=["whole blocks", "a short last block"])
def test_a_large_array_has_the_cells_that_float64_gives(pairs):
    random, deviation = np.random.default_rng(0), 1.99
    (radii, angles), values = random.integers(LOWEST, HIGHEST, (2, pairs)), random.standard_normal(2 * pairs, "f")
    length, turn = np.sqrt(-2 * np.log((radii % 2**31 + 0.5) / 2**31)), ((angles >> 1) + 2**30 + 0.5) / 2**32 * np.pi
    normals = np.where([radii < 0, angles % 2], -1, 1) * length * [np.cos(turn), np.sin(turn)]
    expected = np.rint(16 * (values + deviation * normals.ravel()))
    add_gaussian(values, deviation, Chosen(radii, angles))
    assert np.array_equal(16 * values, expected)


@numba.njit
def normals_of(radius, angle):
    return box_muller.normals_in_float32(box_muller.half_square_in_float32(radius), radius, angle)


@numba.njit
def worst_errors():
    """Of the length over every float32 uniform, and of the direction over every float32 angle.

    Many words round to one float. The true value is monotonic in the word, so the two ends of their range bound it.
    """
    of_length, of_direction, longest = 0.0, 0.0, 0.0
    word = 0
    while word < 2**31:
        reach = 2 ** max(0, math.frexp(word)[1] - 24)
        # On the diagonal, both normals are the length over the square root of 2.
        along, _ = normals_of(np.int32(word), np.int32(0))
        if not math.isnan(along):
            longest = max(longest, along * math.sqrt(2))
            for end in (word - reach // 2, word + reach // 2 + 1):
                of_length = max(of_length, abs(along * math.sqrt(2) - math.sqrt(-2 * math.log(end / 2**31))))
        word += reach
    length = normals_of(np.int32(2**30), np.int32(0))[0] * math.sqrt(2)
    # Near zero, floats lie closer than this step, and the series are a straight line.
    for word in range(LOWEST, HIGHEST, 64):
        along, across = normals_of(np.int32(2**30), np.int32(word))
        turn = (word + 2**31) / 2**33 * np.pi
        of_direction = max(of_direction, abs(along / length - math.cos(turn)), abs(across / length - math.sin(turn)))
    return of_length, of_direction + 66 / 2**33 * np.pi, longest


@pytest.mark.slow
def test_float32_errs_by_less_than_half_its_margin_for_every_word():
    of_length, of_direction, longest = worst_errors()
    # Four more roundings lie between a normal and its sum, each of a number below 32 * longest + 1.
    in_cells = 32 * (of_length + longest * of_direction) + 4 * (32 * longest + 1) * 2**-24
    assert 4 < longest < 4.1
    assert box_muller.FLOAT32_MARGIN / 10 < in_cells < box_muller.FLOAT32_MARGIN / 2
