import shutil
from collections import Counter

import pytest
import safetensors.torch
import torch

import fedmeta
from fedmeta.errors import InputError
from fedmeta.privacy.ledger import read_spending
from tests.support import chatter, contents, own_file, run_tiny, weights_of

ALL_MECHANISMS = {
    "privacy.protect": ["task_global", "local", "global"],
    "privacy.global.adaptive.vote_noise": 2.0,
    "client.max_participations": 2,
}
UNTUNED_AND_WARM = {
    "server": {"weighting": "auto", "learning_rate": "auto"},
    "privacy.task_global.noise_multiplier": 0.05,
    "model.warm_start": True,
}


class CrashError(Exception):
    pass


class Crash(fedmeta.Observer):
    """Copies the folder in the second round, before its checkpoint, and ends the run in the third."""

    def __init__(self):
        self.cohorts = []

    def prepared(self, preparation, folder):
        self.folder, self.copy = folder, folder.with_name("copy")

    def finished_round(self, report):
        self.cohorts.append(report.cohort)
        if report.round == 2:
            shutil.copytree(self.folder, self.copy)
        if report.round == 3:
            raise CrashError


def crash(folder, overrides):
    """Leaves three rounds charged, and a checkpoint of the first."""
    observer = Crash()
    with pytest.raises(CrashError):
        run_tiny(folder, {"server.rounds": 4} | overrides, observer=observer)
    shutil.copy(observer.copy / "checkpoint.safetensors", folder)
    return observer


def assert_refused(folder, cause, overrides=None):
    before = contents(folder)
    with pytest.raises(InputError, match=cause):
        fedmeta.run(overrides=overrides, out=folder, resume=True)
    assert contents(folder) == before


@pytest.fixture(autouse=True)
def checkpoint_every_round(monkeypatch):
    monkeypatch.setattr("fedmeta.server.checkpoint._WORK_PER_SAVE", 0)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.mark.parametrize(
    "settings", [{"server.momentum": 0.9}, UNTUNED_AND_WARM, {"server.optimizer": "adam"} | ALL_MECHANISMS]
)
@pytest.mark.slow
def test_a_seeded_replay_is_free_and_gives_the_same_bits(tmp_path, folder, settings):
    whole = run_tiny(tmp_path / "whole", {"server.rounds": 4} | settings)
    crash(folder, settings)
    resumed = fedmeta.run(out=folder, resume=True)
    assert torch.equal(weights_of(resumed.model), weights_of(whole.model))
    assert read_spending(folder / "ledger.sqlite") == read_spending(whole.folder / "ledger.sqlite")
    assert [entry | {"seconds": 0} for entry in resumed.history] == [entry | {"seconds": 0} for entry in whole.history]


@pytest.mark.parametrize("settings", [{}, ALL_MECHANISMS])
def test_with_secret_noise_lost_rounds_stay_spent_and_are_not_redone(folder, settings):
    lost = crash(folder, {"seed": None} | settings).cohorts
    resumed = fedmeta.run(out=folder, resume=True)
    assert [entry["round"] for entry in resumed.history] == [1, 4]
    asked = Counter(client for cohort in (*lost, resumed.history[-1]["cohort"]) for client in cohort)
    assert {each.client: each.participations for each in read_spending(folder / "ledger.sqlite")} == asked
    assert max(asked.values(), default=0) <= settings.get("client.max_participations", 1)


def test_resuming_a_finished_run_trains_nobody_and_may_score_anew(folder):
    first = run_tiny(folder, {"seed": None})
    spending = read_spending(folder / "ledger.sqlite")
    again = fedmeta.run(overrides={"evaluation.clients": 2}, out=folder, resume=True)
    assert torch.equal(weights_of(again.model), weights_of(first.model))
    assert read_spending(folder / "ledger.sqlite") == spending
    assert again.metrics["accuracy"]["meta"] is not None


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seed", 1),
        ("seed", None),
        ("client.learning_rate", 2.0),
        ("client.max_participations", 2),
        ("privacy.task_global.clip", 1.0),
        ("simulation.gradients", "opacus"),
    ],
)
def test_changed_settings_are_refused_by_name(folder, key, value):
    crash(folder, {})
    assert_refused(folder, f"cannot resume: {key} was", {key: value})


@pytest.mark.parametrize(("old", "new"), [("seed = 0", "seed = 1"), ("hidden = 8", "hidden = 9")])
def test_an_edit_to_the_folders_own_scenario_is_refused(folder, old, new):
    crash(folder, {})
    stored = folder / "scenario.toml"
    stored.write_text(stored.read_text().replace(old, new))
    assert_refused(folder, "cannot resume: .* was .* and is now")


def test_changed_data_is_refused_and_moved_data_is_not(tmp_path, folder):
    path = tmp_path / "rows.jsonl"
    crash(folder, own_file(path, chatter()) | {"server.cohort": 2})
    moved = path.rename(tmp_path / "moved.jsonl")
    own_file(path, chatter(seed=1))
    assert_refused(folder, "the data has changed")
    assert fedmeta.run(overrides={"data.source": moved}, out=folder, resume=True).metrics["rounds"] == 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ledger.sqlite", None, "ledger .* is missing"),
        ("ledger.sqlite", b"", "ledger .* is damaged"),
        ("ledger.sqlite", b"rubbish" * 999, "ledger .* is damaged"),
        ("checkpoint.safetensors", None, "cannot resume from the checkpoint"),
        ("checkpoint.safetensors", b"rubbish", "cannot resume from the checkpoint"),
        ("metrics.jsonl", b"rubbish\n", r"metrics\.jsonl is damaged"),
    ],
    ids=lambda value: f"{len(value)} bytes" if isinstance(value, bytes) else None,
)
def test_a_missing_or_damaged_file_never_starts_the_run_afresh(folder, name, content, cause):
    crash(folder, {"seed": None})
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    assert_refused(folder, cause)


@pytest.mark.parametrize(
    ("name", "value"), [("weighting", None), ("momentum_buffer", None), ("weights", torch.zeros(1))]
)
def test_a_checkpoint_with_a_missing_or_misshapen_entry_is_refused(folder, name, value):
    crash(folder, {"server": {"weighting": "auto", "momentum": 0.5}})
    path = folder / "checkpoint.safetensors"
    with safetensors.safe_open(path, "pt") as stored:
        metadata = stored.metadata()
    state = safetensors.torch.load(path.read_bytes()) | {name: value}
    safetensors.torch.save_file({key: each for key, each in state.items() if each is not None}, path, metadata)
    assert_refused(folder, f"cannot resume from the checkpoint .*: its '{name}' is")


def test_a_checkpoint_whose_scenario_is_damaged_is_refused(folder):
    crash(folder, {})
    path = folder / "checkpoint.safetensors"
    path.write_bytes(path.read_bytes().replace(b"[server]", b"[server["))
    assert_refused(folder, "the checkpoint's scenario is damaged")


@pytest.mark.parametrize("witness", ["checkpoint.safetensors", "metrics.jsonl"])
def test_an_old_copy_of_the_ledger_is_refused(folder, witness):
    old = crash(folder, {"seed": None}).copy
    fedmeta.run(out=folder, resume=True)
    shutil.copy(folder / witness, old)
    assert_refused(old, "it is an old copy")


def test_a_line_of_metrics_that_a_crash_cut_short_is_dropped(folder):
    crash(folder, {})
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"version": 1, "rou')
    assert [entry["round"] for entry in fedmeta.run(out=folder, resume=True).history] == [1, 2, 3, 4]


def test_a_second_run_cannot_enter_a_folder_in_use(folder):
    class SecondRun(fedmeta.Observer):
        def finished_round(self, report):
            assert_refused(folder, "another run is using")

    assert run_tiny(folder, {"server.rounds": 1}, observer=SecondRun()).metrics["rounds"] == 1
