import math
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

from fedmeta.privacy.calibration import calibrate_turns
from fedmeta.privacy.correlated import Buffers
from fedmeta.privacy.noise import grid_for
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.settings import GlobalSettings
from fedmeta.privacy.toeplitz import IDENTITY, PUBLISHED, Toeplitz, Turns, sensitivities
from tests.correlated.scenarios import dense


def mechanism(turns, multiplier=1.0, clients=10, **settings):
    table = GlobalSettings(**{"noise": "correlated", "noise_multiplier": multiplier, "clip": 1.0} | settings)
    return calibrate_turns(table, clients, 1, turns)


def released(noise, sums, seed=0):
    """`sums` maps each round that is released to its sum."""
    buffers, rows = Buffers(noise, len(next(iter(sums.values())))), []
    for round_, values in sums.items():
        rows.append(torch.tensor(values, dtype=torch.float64))
        buffers.release(round_, rows[-1], SeededKeys(seed).stream(round_))
    return torch.stack(rows).numpy()


def test_the_published_plan_has_the_published_zcdp():
    event = mechanism(Turns(rounds=100, max_participations=2, min_separation=50)).event(100)
    assert (event.sample_rate, event.compositions) == (1, 1)
    assert 0.5 / event.noise_multiplier**2 == pytest.approx(3.17226586, abs=5e-8)


@pytest.mark.parametrize("matrix", [PUBLISHED, IDENTITY, Toeplitz((0.5, 1.0), (0.7, 0.3))])
@pytest.mark.parametrize("rounds", [1, 2, 7, 10])
def test_the_sensitivity_is_that_of_the_worst_of_all_allowed_patterns(matrix, rounds):
    full = dense(rounds, matrix.decays, matrix.scales)
    for count in (1, 2, 3, 10):
        patterns = [each for size in range(1, count + 1) for each in combinations(range(rounds), size)]
        for separation in (1, 2, 3, 4, 11):
            allowed = [each for each in patterns if all(b - a >= separation for a, b in pairwise(each))]
            # No entry is negative, so updates that all point one way are the worst.
            shifts = np.array([full[:, each].sum(1) for each in allowed])
            worst = np.sqrt(np.cumsum(shifts**2, 1)).max(0)
            assert sensitivities(matrix, Turns(rounds, count, separation)) == pytest.approx(worst, rel=1e-12)


@pytest.mark.parametrize(("decays", "scales"), [((1.1,), (0.5,)), ((0.5,), (-0.1,)), ((0.5, 0.5), (0.6, 0.6))])
def test_a_matrix_whose_worst_pattern_is_unknown_is_refused(decays, scales):
    with pytest.raises(ValueError, match="coefficients that fall"):
        Toeplitz(decays, scales)


def test_the_noise_has_the_covariance_of_the_inverse_matrix_and_the_test_rejects_others():
    rounds, size, deviation = 6, 100_000, 1.5
    noise = released(mechanism(Turns(rounds, 2, 3), deviation), dict.fromkeys(range(1, rounds + 1), np.zeros(size)))

    def fits(matrix, deviation):
        whitened = matrix @ noise / deviation
        errors = (whitened @ whitened.T / size - np.eye(rounds)) / np.sqrt((1 + np.eye(rounds)) / size)
        return abs(errors).max() < 4

    assert fits(dense(rounds), deviation)
    assert not fits(dense(rounds), deviation * 1.02)
    assert not fits(dense(rounds), deviation / 1.02)
    assert not fits(np.eye(rounds), deviation)
    assert not fits(np.eye(rounds) + 0.95 * np.tril(dense(rounds), -1), deviation)


@pytest.mark.parametrize("kept", [[1, 2, 3, 4, 5, 6], [1, 2, 5, 6], [3, 6]])
def test_the_releases_are_the_inverse_matrix_times_points_of_the_grid_whichever_rounds_are_lost(kept):
    noise, draw = mechanism(Turns(6, 2, 3), 0.3), np.random.default_rng(0)
    sums, places = 5 * draw.standard_normal((len(kept), 2000)), np.array(kept) - 1
    matrix = dense(6)[np.ix_(places, places)]
    rows = matrix @ released(noise, dict(zip(kept, sums, strict=True)))
    cells = rows / grid_for(0.3)
    assert abs(cells - cells.round()).max() < 1e-9
    assert (rows - matrix @ sums).std(1) == pytest.approx(0.3, rel=0.06)


def test_a_change_of_the_sums_within_a_cell_changes_no_bit_of_any_release():
    noise, sums = mechanism(Turns(4, 2, 2)), dict(enumerate(np.random.default_rng(0).standard_normal((4, 50)), 1))
    assert released(noise, sums).tobytes() == released(noise, {k: v + 1e-9 for k, v in sums.items()}).tobytes()


def test_the_rounding_in_the_buffers_is_within_the_margin_of_the_sensitivity():
    rounds, clients = 60, 10**6
    sums = clients * np.random.default_rng(0).uniform(0.5, 1, rounds)
    noise = mechanism(Turns(rounds, rounds, 1), 0.0, clients)
    buffers, exact, squared_error = Buffers(noise, 1), [Fraction(0)] * 4, 0.0
    for round_, value in enumerate(sums, start=1):
        buffers.release(round_, torch.tensor([value]), None)
        exact = [Fraction(d) * each + Fraction(value) for d, each in zip(PUBLISHED.decays, exact, strict=True)]
        errors = zip(PUBLISHED.scales, buffers.state["sums"][:, 0].tolist(), exact, strict=True)
        squared_error += sum(scale * abs(Fraction(got) - true) for scale, got, true in errors) ** 2
    margin = noise.run_sensitivity(rounds) - np.linalg.norm(dense(rounds).sum(1))
    assert mechanism(noise.turns, 0.0, 1).run_sensitivity(rounds) < noise.run_sensitivity(rounds)
    assert 0 < 2 * math.sqrt(squared_error) < margin


@pytest.mark.parametrize("round_", [2, 3, 7])
def test_no_round_is_released_twice_or_outside_the_plan(round_):
    buffers = Buffers(mechanism(Turns(6, 2, 3)), 2)
    buffers.release(3, torch.zeros(2, dtype=torch.float64), SeededKeys(0).stream())
    with pytest.raises(ValueError, match="released already"):
        buffers.release(round_, torch.zeros(2, dtype=torch.float64), SeededKeys(0).stream())


def test_independent_noise_in_turns_is_sized_for_the_participations():
    noise = mechanism(Turns(40, 4, 10), 3.0, noise="independent", min_separation=10)
    assert noise.event(40).noise_multiplier == pytest.approx(3.0 / math.sqrt(4))
    assert noise.lasting_share == 1


def test_the_lasting_share_is_that_of_the_running_sums():
    running = np.tril(np.ones((50, 50)))
    expected = np.linalg.norm(running @ np.linalg.inv(dense(50))) / np.linalg.norm(running)
    assert PUBLISHED.lasting_share(50) == pytest.approx(expected, rel=1e-6)
