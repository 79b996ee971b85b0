"""No other user of the machine can read what a run writes."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

import fedmeta
from tests.support import chatter, own_file, run_tiny, tiny
from tests.sweep.sweeps import sweep_tiny

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "first_release"
SCORED = {"evaluation.clients": 2, "evaluation.baselines": ["alone"]}
COMMANDS = {
    "run": lambda out: run_tiny(out, {"simulation.tensorboard": True}),
    "compare": lambda out: fedmeta.compare(tiny(), out=out, arms=["none", "local"]),
    "sweep": lambda out: sweep_tiny(out, {"seeds": [0, 1]}),
}


@pytest.fixture(autouse=True)
def widest_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def is_open(path):
    return bool(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))


def exposed(folder):
    """The files that another user could read, were they let into the folder itself."""
    found = []
    for entry in filter(is_open, folder.iterdir()):
        found += exposed(entry) if entry.is_dir() else [entry] * bool(entry.stat().st_size)
    return found


def open_to_all(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o777 if path.is_dir() else 0o666)
    return folder


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("exists", [False, True])
def test_a_new_or_empty_folder_and_its_files_are_the_owners_alone(tmp_path, command, exists):
    out = open_to_all(tmp_path) / "out"
    if exists:
        out.mkdir()
    COMMANDS[command](out)
    assert (is_open(out), exposed(out)) == (False, [])
    assert is_open(tmp_path)


@pytest.mark.parametrize(("command", "name"), [("run", "interrupted/seeded"), ("sweep", "finished-sweep")])
def test_resuming_closes_a_folder_of_the_first_release(tmp_path, command, name):
    out = open_to_all(shutil.copytree(FIRST_RELEASE / name, tmp_path / "out"))
    elsewhere = tmp_path / "notes.txt"
    elsewhere.touch()
    (out / "link").symlink_to(elsewhere)
    getattr(fedmeta, command)(out=out, resume=True)
    assert (is_open(out), exposed(out)) == (False, [])
    assert is_open(elsewhere)


def test_a_folder_that_is_named_by_mistake_keeps_its_permissions(tmp_path):
    shutil.copy(FIRST_RELEASE / "phones.toml", tmp_path / "scenario.toml")
    open_to_all(tmp_path)
    for resume in (False, True):
        with pytest.raises(fedmeta.InputError):
            fedmeta.run(out=tmp_path, resume=resume)
    assert (is_open(tmp_path), exposed(tmp_path)) == (True, [tmp_path / "scenario.toml"])


def test_in_a_folder_of_another_user_the_files_are_still_private(tmp_path, monkeypatch):
    def refuse(path, mode):
        raise PermissionError(errno.EPERM, "only its owner may")

    (tmp_path / "theirs").mkdir()
    monkeypatch.setattr(Path, "chmod", refuse)
    run_tiny(tmp_path / "theirs")
    assert (is_open(tmp_path / "theirs"), exposed(tmp_path / "theirs")) == (True, [])


@pytest.mark.slow
def test_caches_are_private_in_folders_that_existed_and_an_old_entry_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, baselines = (tmp_path / "cache" / "fedmeta" / name for name in ("data", "baselines"))
    for folder in (data, baselines):
        folder.mkdir(parents=True)
    settings = own_file(tmp_path / "rows.jsonl", chatter()) | SCORED
    run_tiny(tmp_path / "first", settings)
    assert all(any(folder.iterdir()) for folder in (data, baselines))
    assert exposed(data) == exposed(baselines) == []
    open_to_all(baselines)
    run_tiny(tmp_path / "second", settings)
    assert not is_open(baselines)
