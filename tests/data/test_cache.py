import os
import resource
import stat
from pathlib import Path

import pytest

from fedmeta.data.federation import store
from fedmeta.data.readers.rows import SourceRows
from fedmeta.errors import FedmetaError, InputError

ROWS = [{"client": "a", "patient": 1, "text": "one two"}, {"client": "b", "patient": 2, "text": "two"}]
TRUTH = {"a": ["one two"], "b": ["two"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "fedmeta" / "data"


def test_the_same_content_is_tokenised_once_for_any_path_and_window(write_rows, load_file, read, folder):
    first = load_file(write_rows(ROWS))
    (entry,) = folder.iterdir()
    built = entry.stat().st_ino
    moved = write_rows(ROWS, "moved.jsonl")
    again = load_file(moved)
    assert (again.name, again.warnings, again.fingerprint) == ("moved.jsonl", first.warnings, first.fingerprint)
    assert again.warnings
    assert read(moved, window=1) == TRUTH
    assert [path.stat().st_ino for path in folder.iterdir()] == [built]
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(entry.stat().st_mode)) == (0o700, 0o600)


def test_an_edit_of_the_same_size_and_date_is_seen(write_rows, read):
    path = Path(write_rows(ROWS))
    read(path)
    before = path.stat()
    path.write_text(path.read_text().replace("one", "six"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(path)["a"] == ["six two"]


def test_a_private_vocabulary_is_never_served_to_a_protected_run(write_rows, load_file):
    path = write_rows({"client": client, "text": f"secret{client}"} for client in range(30))
    assert load_file(path).vocabulary.size == 32
    for fraction in (0.2, 0.5):
        federation = load_file(path, public_fraction=fraction)
        assert federation.vocabulary.size == 2 + len(federation.public)


def test_renaming_a_text_file_renames_its_client(tmp_path, read):
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts" / "a.txt").write_text("one")
    assert read(tmp_path / "texts") == {"a": ["one"]}
    (tmp_path / "texts" / "a.txt").rename(tmp_path / "texts" / "b.txt")
    assert read(tmp_path / "texts") == {"b": ["one"]}


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda whole: whole[:-1],
        lambda whole: bytes(32) + whole[32:],
        lambda whole: whole[:32] + b"\x7f" + whole[33:],
    ],
    ids=["empty", "cut short", "no checksum", "another token"],
)
def test_a_damaged_entry_is_rebuilt(write_rows, read, folder, damage):
    read(path := write_rows(ROWS))
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert entry.read_bytes() != whole
    assert read(path) == TRUTH
    assert entry.read_bytes() == whole


def test_an_entry_of_another_version_is_rebuilt(write_rows, read, folder, monkeypatch):
    read(path := write_rows(ROWS))
    (entry,) = folder.iterdir()
    older = entry.read_bytes()
    monkeypatch.setattr(store, "VERSION", store.VERSION + 1)
    assert read(path) == TRUTH
    assert entry.read_bytes() != older


def test_unused_entries_expire_and_a_loaded_store_outlives_its_file(write_rows, load_file, spell, folder):
    federation = load_file(write_rows(ROWS))
    (folder / "killed.partial").touch()
    old = set(folder.iterdir())
    for path in old:
        os.utime(path, (0, 0))
    load_file(write_rows(ROWS[:1]))
    assert not old & set(folder.iterdir())
    assert spell(federation, "a") == TRUTH["a"]


def test_without_a_usable_cache_the_data_still_loads(tmp_path, write_rows, read):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert read(write_rows(ROWS)) == TRUTH


def test_a_failed_write_is_explained_and_leaves_nothing(write_rows, read, folder):
    path = write_rows(ROWS * 500)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(FedmetaError, match=r"cannot write the tokens of rows\.jsonl .*XDG_CACHE_HOME"):
            read(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(folder.iterdir()) == []


def test_a_file_that_grows_while_it_is_read_is_not_cached(write_rows, read, folder, monkeypatch):
    path, fingerprint = write_rows(ROWS), SourceRows.fingerprint

    def then_grow(rows):
        taken = fingerprint(rows)
        write_rows(ROWS * 2)
        return taken

    monkeypatch.setattr(SourceRows, "fingerprint", then_grow)
    with pytest.raises(InputError, match="changed while it was read"):
        read(path)
    assert list(folder.iterdir()) == []
