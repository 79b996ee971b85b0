"""One id in two spellings, and one row in two files."""

import gzip
import shutil

import polars as pl
import pytest

from fedmeta.data.readers import spool
from fedmeta.data.readers.ids import plain_ids
from fedmeta.data.readers.layout import Layout
from fedmeta.data.text.own_files import read_records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from tests.data.test_loading import load

TABLE = pl.DataFrame(
    {"client": f"user {row % 6}", "sent": row, "text": f"a message that is long enough to tell {row}"}
    for row in range(90)
)
OPEN = {"public_clients": ["user 0"], "min_records": 0, "hold_out_clients": False}


def records_of(federation):
    return {client: federation.records(client).windows.tolist() for client in federation.training}


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "export").mkdir()
    for index, shard in enumerate(TABLE.iter_slices(30)):
        shard.write_csv(folder / f"part-{index}.csv")
    return folder


@pytest.mark.parametrize(
    "spellings",
    [
        ["Ann Lee", "ann  lee", "ANN_LEE", "AnnLee", "ann\xa0lee", "ann-lee.", "\uff21nn\u200b Lee"],
        ["7", "7.0", "7.00", "'7", "\uff17"],
        ["123 456", "123456"],
        ["Straße", "STRASSE"],
        ["12-3", "12\u20133", "12_3"],
    ],
)
def test_spellings_of_one_id(spellings):
    assert plain_ids(pl.Series(spellings)).n_unique() == 1


def test_different_ids_stay_apart():
    ids = ["1-23", "12-3", "123", "-123", "1.23", "007", "7", "70", "7.5", "7.05", "-", "_", "é", "e"]
    assert plain_ids(pl.Series(ids)).n_unique() == len(ids)


def test_a_client_in_two_spellings_is_refused_or_merged(write_rows):
    rows = TABLE.to_dicts()
    clean = load(write_rows(rows), merge_alike_clients=True, **OPEN)
    rows[1]["client"], rows[7]["client"] = "User 1", "user  1"
    with pytest.raises(InputError, match=r"ids 'User 1' and 'user  1' differ only .* data\.merge_alike_clients"):
        load(write_rows(rows), **OPEN)
    assert records_of(load(write_rows(rows), merge_alike_clients=True, **OPEN)) == records_of(clean)


def test_a_record_in_two_spellings_is_one(write_rows, read, load_file):
    path = write_rows({"client": "a", "id": each, "text": each[-1]} for each in ["P 1", "p2", "p1", "7", "7.0"])
    assert read(path, record_column="id") == {"a": ["1 1", "2", "7 0"]}
    assert ["such as '7' and '7.0'" in each for each in load_file(path, record_column="id").warnings] == [True]


@pytest.mark.parametrize("part_bytes", [700, spool.PART_BYTES])
@pytest.mark.parametrize("name", ["part-1 (1).csv", "a.csv", "backup/part-1.csv", "part-1.csv.gz", "old.parquet"])
@pytest.mark.slow
def test_a_copied_shard_changes_nothing(shards, monkeypatch, name, part_bytes):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shards.parent / "cache"))
    monkeypatch.setattr(spool, "PART_BYTES", part_bytes)
    clean, copy, content = load(str(shards), **OPEN), shards / name, (shards / "part-1.csv").read_bytes()
    copy.parent.mkdir(exist_ok=True)
    if copy.suffix == ".parquet":
        TABLE[30:60].reverse().write_parquet(copy)
    else:
        copy.write_bytes(gzip.compress(content) if copy.suffix == ".gz" else content)
    copied = load(str(shards), **OPEN)
    assert (records_of(copied), copied.fingerprint, clean.warnings) == (records_of(clean), clean.fingerprint, ())
    assert [each.startswith(f"{name} is a copy of part-1.csv") for each in copied.warnings] == [True]


def test_equal_files_in_two_partitions_are_no_copies(tmp_path, read):
    for client in "ab":
        (tmp_path / f"client={client}").mkdir()
        pl.DataFrame({"text": ["hi"]}).write_parquet(tmp_path / f"client={client}" / "part.parquet")
    assert read(tmp_path) == {"a": ["hi"], "b": ["hi"]}


def test_shards_that_overlap_are_refused(shards):
    TABLE[54:].write_csv(shards / "part-2.csv")
    assert not load(str(shards), **OPEN).warnings  # Without times, six rows of thirty may have been typed again.
    with pytest.raises(InputError, match=r"6 rows of part-1\.csv are also in other files, such as part-2\.csv"):
        load(str(shards), time_column="sent", **OPEN)
    TABLE.write_csv(shards / "whole.csv")
    with pytest.raises(InputError, match=r"30 rows of part-0\.csv are also in other files, such as whole\.csv"):
        load(str(shards), **OPEN)
    assert load(str(shards), record_column="sent", **OPEN).size("user 1") == 15


def test_copies_among_text_files(tmp_path):
    for (client,), rows in TABLE.partition_by("client", as_dict=True).items():
        (tmp_path / client).mkdir()
        for name, text in {"long.txt": "\n".join(rows["text"]), "short.txt": "ok", "same.txt": "ok"}.items():
            (tmp_path / client / name).write_text(text)
    shutil.copy(tmp_path / "user 1" / "long.txt", tmp_path / "user 1" / "long copy.txt")
    assert load(str(tmp_path), **OPEN).size("user 1") == 3
    shutil.copytree(tmp_path / "user 2", tmp_path / "user 2 copy")
    with pytest.raises(InputError, match="'user 2' and 'user 2 copy' hold the same text"):
        load(str(tmp_path), **OPEN)


def test_a_site_reads_a_copied_shard_once_and_refuses_an_overlap(shards):
    vocabulary, warnings = Vocabulary.build(["a"], 3), []
    shutil.copy(shards / "part-0.csv", shards / "again.csv")
    assert len(read_records(shards, Layout(), vocabulary, 2, warn=warnings.append)) == 90
    TABLE[:29].write_csv(shards / "again.csv")
    with pytest.raises(InputError, match="also in other files"):
        read_records(shards, Layout(), vocabulary, 2, warn=warnings.append)


LEAFLETS = [f"a leaflet that anyone at all may read, number {row}" for row in range(200)]


@pytest.mark.parametrize(
    ("public", "cause"),
    [
        (TABLE["text"][::9].str.to_uppercase(), r"10 rows of data\.public are also in data\.source"),
        ([*LEAFLETS, *TABLE["text"][2::6]], r"15 rows of the client 'user 2' are also in data\.public"),
    ],
)
def test_private_rows_in_the_public_corpus_are_refused(tmp_path, shards, public, cause):
    (path := tmp_path / "public.txt").write_text("\n".join([*LEAFLETS, *TABLE["text"][:6]]))
    assert not load(str(shards), public=str(path)).warnings  # A stock phrase may be in both.
    path.write_text("\n".join(public))
    with pytest.raises(InputError, match=cause):
        load(str(shards), public=str(path))
