import itertools
from collections import Counter

import numpy as np
import torch
from scipy import stats
from torch import nn

from fedmeta.data.records import Records
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian, Sampling
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.training.batches import draw_windows
from tests.training.participation import streams, trainer
from tests.training.reference import ChosenGradients


def numbered_windows(counts):
    return Records.from_counts(np.arange(sum(counts))[:, None], counts)


def test_each_step_takes_a_fresh_poisson_sample_at_the_accounted_rate():
    # Record i has gradient 1 for weight i alone, so an update counts how often each record was sampled.
    task = ChosenGradients(lambda: nn.Linear(2, 1, bias=False), inputs=2)
    records = Records.from_counts(np.array([[1, 0, 1], [0, 1, 1]], np.float32), [1, 1])
    calibration = Calibration(2, SampledGaussian(rate=0.4, divisor=1, clip=2.0, noise_multiplier=0.0))
    client, trials = trainer(task), 600
    seen = Counter(
        tuple((-client.update(torch.zeros(2), records, calibration, streams(trial)).flat).tolist())
        for trial in range(trials)
    )
    outcomes = list(itertools.product(range(3), repeat=2))
    chances = stats.binom.pmf(outcomes, 2, calibration.task_global_event(1).sample_rate).prod(1)
    assert stats.chisquare([seen[outcome] for outcome in outcomes], trials * chances).pvalue > 1e-3


def test_batch_sizes_are_binomial_and_a_third_are_empty_for_ten_records_at_a_tenth():
    stream = SeededKeys(0).stream()
    sizes = np.array([len(Sampling(0.1, 1).draw(10, stream)) for _ in range(20_000)])

    def fit(rate):
        chances = [*stats.binom.pmf(range(4), 10, rate), stats.binom.sf(3, 10, rate)]
        return stats.chisquare(np.bincount(sizes.clip(max=4)), len(sizes) * np.array(chances)).pvalue

    assert fit(0.1) > 1e-3 > fit(0.105)


def test_a_rate_of_one_takes_every_record():
    assert len(Sampling(1.0, 1).draw(100_000, SeededKeys(0).stream())) == 100_000


def test_a_record_fills_its_slots_with_its_own_windows_and_no_more():
    batch = draw_windows(numbered_windows([2, 0, 5, 3, 40]), np.array([0, 1, 3, 4]), 3, SeededKeys(0).stream())
    few, none, enough, many = (
        set(windows[present].flatten().tolist()) for windows, present in zip(*batch, strict=True)
    )
    assert batch.windows.shape == (4, 3, 1)
    assert (few, none, enough) == ({0, 1}, set(), {7, 8, 9})
    assert len(many) == 3
    assert many <= set(range(10, 50))


def test_windows_are_drawn_uniformly_and_apart_from_other_records():
    records, stream = numbered_windows([4, 3]), SeededKeys(0).stream()
    draws = (draw_windows(records, np.arange(2), 2, stream).windows for _ in range(3000))
    seen = Counter(frozenset(windows.flatten().tolist()) for windows in draws)
    assert len(seen) == 6 * 3
    assert stats.chisquare(list(seen.values())).pvalue > 1e-3
