import shutil

import pytest
import torch

import fedmeta
from fedmeta.evaluation.jobs import score_meta_model
from fedmeta.privacy.ledger import read_spending
from fedmeta.simulation.pool import InProcessPool
from tests.support import contents
from tests.sweep.sweeps import EPSILON, OPTIMIZER, QUADRATIC, RATE, sweep_tiny

TABLE = {"protocol": "A", "grid": {EPSILON: [1, 4]}, "rates": {"Fused": [0.1, 0.3]}}
UPDATES_PER_TRIAL = 9  # one from each training client


class Fused(torch.optim.SGD):
    """Interrupts the sweep, as Ctrl-C does, once so many participations have begun."""

    left = 0

    def __init__(self, params, lr):
        super().__init__(params, lr=lr)
        # Checks and rehearsals of the plug-in run under the seed 0.
        if torch.initial_seed():
            Fused.left -= 1
            if Fused.left == 0:
                raise KeyboardInterrupt


def sweep(out, changes=None, *, stop_at=0, **options):
    Fused.left = stop_at
    table = TABLE | {"grid": {OPTIMIZER: [Fused], **TABLE["grid"]}}
    return sweep_tiny(out, table, QUADRATIC | (changes or {}), **options)


def interrupt(out, changes=None):
    """In the second round of the second trial."""
    with pytest.raises(KeyboardInterrupt):
        sweep(out, changes, stop_at=UPDATES_PER_TRIAL + 6)


def test_a_seeded_sweep_ends_as_if_never_interrupted_and_redoes_no_finished_trial(tmp_path):
    whole = sweep(tmp_path / "whole")
    interrupt(tmp_path / "cut")
    finished = contents(tmp_path / "cut/trials/0001")
    resumed = sweep(tmp_path / "cut", resume=True)
    assert [(each.trial, each.score) for each in resumed.trials] == [(each.trial, each.score) for each in whole.trials]
    assert contents(tmp_path / "cut/trials/0001") == finished


def test_with_secret_noise_the_lost_round_stays_spent(tmp_path):
    interrupt(tmp_path, {"seed": None})
    resumed = sweep(tmp_path, {"seed": None}, resume=True)
    cut = resumed.trials[1]
    assert cut.summary["client_updates"] < UPDATES_PER_TRIAL
    assert sum(each.participations for each in read_spending(cut.folder / "ledger.sqlite")) == UPDATES_PER_TRIAL
    assert any("Trial 2 lost" in each for each in resumed.warnings)


def test_deleting_a_secret_trial_does_not_buy_a_free_redo(tmp_path):
    interrupt(tmp_path, {"seed": None})
    shutil.rmtree(tmp_path / "trials/0002")
    with pytest.raises(fedmeta.InputError, match="redo would go uncounted"):
        sweep(tmp_path, {"seed": None}, resume=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sweep.seeds": [0, 1]}, r"sweep.seeds was not set and is now \[0, 1\]"),
        ({"evaluation.steps": 5}, "evaluation.steps was 2"),
        ({"data.seed": 1}, "data.seed"),
    ],
)
def test_a_changed_sweep_is_refused_and_left_as_it_was(tmp_path, changes, cause):
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, stop_at=6)
    before = contents(tmp_path)
    with pytest.raises(fedmeta.InputError, match=cause):
        sweep(tmp_path, changes, resume=True)
    assert contents(tmp_path) == before


def test_a_rate_left_to_its_default_is_not_the_same_sweep_as_that_rate_spelt_out(tmp_path):
    sweep_tiny(tmp_path, {}, QUADRATIC | {RATE: None})
    fedmeta.sweep(out=tmp_path, resume=True)
    with pytest.raises(fedmeta.InputError, match="default learning rate"):
        fedmeta.sweep(out=tmp_path, resume=True, overrides={RATE: 1.0})


def test_where_workers_share_no_disk_only_clients_run_on_them_and_drop_outs_are_no_divergence(tmp_path, monkeypatch):
    settings = QUADRATIC | {"availability.dropout": 0.5}
    (side_by_side,) = sweep_tiny(tmp_path / "here", {}, settings).trials
    run_all = InProcessPool.run_all

    def run_only_scoring(pool, jobs):
        jobs = list(jobs)
        assert all(job.func is score_meta_model for job in jobs)
        return run_all(pool, jobs)

    monkeypatch.setattr(InProcessPool, "shares_disk", False)
    monkeypatch.setattr(InProcessPool, "run_all", run_only_scoring)
    (one_by_one,) = sweep_tiny(tmp_path / "there", {}, settings).trials
    assert one_by_one.summary["dropped_out"] > 0
    assert one_by_one.score == side_by_side.score is not None
