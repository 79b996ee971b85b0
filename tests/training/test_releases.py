"""On every path, what leaves a client or the server is a point of the public grid, and its low bits show no word."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from fedmeta.kernels.devices import kernels_for
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import AdaptiveClip, CohortGaussian, LocalGaussian, SampledGaussian, Sampling
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.studies.auditing.game import beyond_pure_noise
from fedmeta.training.participation import ClientInputs
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.support import WIDE, run_tiny, weights_of
from tests.training.participation import streams
from tests.training.reference import as_records, language_task, random_batch, random_weights
from tests.training.second_memory import SecondMemory

TASK = language_task(vocabulary=400)
TABLE = 400 * 12
# Each has a deviation of about 0.35, and so a grid of 1/64.
NOISED, SPARSE = SampledGaussian(1.0, 1, 0.5, 0.7), SparseGaussian(1.0, 1, 0.5, 0.7, 1.0, 1.0, 0.0)
LOCAL = Calibration(1, Sampling(1.0, 1), LocalGaussian(0.25, 0.7))
PATHS = {
    "fused": ({}, "fast", Calibration(1, NOISED)),
    "optimizer": ({"optimizer_options": {"momentum": 0.5}}, "fast", Calibration(1, NOISED)),
    "opacus": ({}, "opacus", Calibration(1, NOISED)),
    "loop": ({}, "loop", Calibration(1, NOISED)),
    "adafest": ({"adafest": {}}, "fast", Calibration(1, SPARSE)),
    "first rows": ({"embedding_rows": 300}, "fast", Calibration(1, NOISED)),
    "site": ({}, "fast", Calibration(1, NOISED).with_fixed_work()),
    "local": ({}, "fast", LOCAL),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("path", PATHS)
def test_the_rows_of_a_reply_are_on_the_grid_whether_or_not_a_record_touched_them(path, device):
    changes, gradients, calibration = PATHS[path]
    if device == "cuda" and gradients != "fast" and not torch.cuda.is_available():
        pytest.skip("the stand-in for a GPU cannot run torch's LSTM")
    # A server that sends a table of zeros sees each row's release with no further rounding.
    start, batch = random_weights(TASK), random_batch(TASK, 20)
    start[:TABLE] = 0
    turns = [ClientInputs(as_records(batch), calibration, streams(client)) for client in range(2)]
    with SecondMemory() if device == "cuda" and not torch.cuda.is_available() else nullcontext():
        trainer = Trainer(TASK, TrainingSettings(**changes), gradients, kernels=kernels_for(device))
        replies = trainer.update_all(start, turns)

    rows = torch.cat([each.flat[:TABLE] for each in replies]).view(2, 400, 12)
    assert not (rows * 64).frac().any()
    assert (rows * 32).frac().any()
    deviation = (calibration.local or calibration.batches).deviation
    untouched = [row for row in range(400) if row not in batch.windows and rows[0, row].any()]
    assert np.mean([beyond_pure_noise(rows[0, row], deviation) > 0 for row in untouched]) > 0.1  # Without a grid, none.


def test_two_consecutive_models_differ_by_a_point_of_the_grid_under_global_privacy(tmp_path):
    privacy = {"privacy.protect": ["global"], "privacy.global": {"noise_multiplier": 0.7, "clip": 0.5}}
    first, second = (
        weights_of(run_tiny(tmp_path / str(rounds), WIDE | privacy | {"server.rounds": rounds}).model)
        for rounds in (1, 2)
    )
    cells = (second - first) * 4 * 64
    assert (cells - cells.round()).abs().max() < 1e-3
    assert cells.std() == pytest.approx(0.35 * 64, rel=0.05)


def test_the_next_clip_depends_on_the_cell_of_the_votes_alone():
    mechanism = CohortGaussian(0.25, 8, 0.5, 3.0, AdaptiveClip(quantile=0.5, vote_deviation=100.0))
    clips = {mechanism.adapted(votes / 2, SeededKeys(0).stream()).clip for votes in range(16)}
    assert len(clips) in (2, 3)  # The votes span 7.5, and the grid is 4.
