"""The counts and the gradient come from one sample, so they are one event."""

import json
import math

import pytest
from scipy.stats import norm

from fedmeta.privacy.accounting import account
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.runs.preparation import prepare
from tests.support import budget, run_tiny, tiny


def test_two_releases_from_one_sample_have_the_reference_epsilon():
    event = SparseGaussian(0.02, 1.0, 0.1, 1, 5.0, 1, 3.0).event(500)
    # Either release alone gives 2.773.
    assert 6.472 - 0.005 <= account(event, 1e-5).epsilon <= 6.472 * 1.01


@pytest.mark.parametrize("ratio", [0.01, 0.5, 2.0, 100.0])
def test_the_two_calibrated_noises_together_just_keep_the_budget(ratio):
    full_batch = {"client.batch_size": 8, "client.steps": 3, "client.max_participations": 2}
    adafest = {"client.adafest": {"noise_ratio": ratio, "count_clip": 1.5, "threshold": 2.5}}
    preparation = prepare(tiny(full_batch | adafest | budget("task_global", 2.0)))
    (used,) = {each.batches for each in preparation.budgets.calibrations.values()}
    assert (used.count_clip, used.threshold) == (1.5, 2.5)
    assert used.count_multiplier == pytest.approx(ratio * used.noise_multiplier)
    # Balle and Wang's exact delta, for six pairs of Gaussian releases.
    shift = (6 / used.noise_multiplier**2 + 6 / used.count_multiplier**2) ** 0.5
    delta = norm.cdf(shift / 2 - 2 / shift) - math.exp(2) * norm.cdf(-shift / 2 - 2 / shift)
    assert 0.9e-5 < delta <= 1e-5
    assert preparation.guarantees.task_global.epsilon == pytest.approx(2, rel=0.01)


def test_a_given_multiplier_is_the_merged_one_and_is_what_the_run_publishes(tmp_path):
    run_tiny(tmp_path, {"client.adafest.noise_ratio": 0.5})
    (event,) = json.loads((tmp_path / "privacy.json").read_text())["task_global"]["events"]
    assert event == {"noise_multiplier": pytest.approx(2.0), "sample_rate": 0.5, "compositions": 2}
