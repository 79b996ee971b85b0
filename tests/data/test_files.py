import gzip
import random

import pytest

from fedmeta.errors import InputError

GOOD = b'{"client": "a", "text": "one"}\n'


def test_grouping_matches_a_plain_loop(write_rows, load_file, spell):
    draw = random.Random(0).randrange
    rows = [{"client": f"c{draw(5)}", "record": draw(20), "at": draw(50), "text": f"w{i}"} for i in range(300)]
    path = write_rows(rows)
    for time_column, ordered in [(None, rows), ("at", sorted(rows, key=lambda row: row["at"]))]:
        truth = {}
        for row in ordered:
            truth.setdefault(row["client"], {}).setdefault(row["record"], []).append(row["text"])
        federation = load_file(path, record_column="record", time_column=time_column)
        assert federation.record_unit == "all rows that share 'record'"
        for client, records in truth.items():
            assert spell(federation, client) == [" ".join(record) for record in records.values()]
            assert federation.size(client) == len(records)


def test_ids_stay_text(write_rows, load_file):
    federation = load_file(write_rows({"client": name, "text": "x"} for name in ["007", 7, "7", 7.0, " 7 "]))
    assert {client: federation.size(client) for client in federation.training} == {"007": 1, "7": 4}


def test_blank_text_keeps_its_place(write_rows, load_file, spell):
    texts = ["a", None, "", "?!", float("nan"), 12, "cut \ud83d"]
    federation = load_file(write_rows({"client": "c", "text": text} for text in texts))
    assert spell(federation, "c") == ["a", "", "", "", "", "12", "cut"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson", "a.json", "A.JSONL", "a.jsonl.gz"])
def test_a_file_saved_on_windows(tmp_path, load_file, spell, name):
    content = '\ufeff{" Client": "a", "TEXT ": "café"}\r\n\r\n{"text": "x\u2028y", "client": "a"}'.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    federation = load_file(tmp_path / name)
    assert (federation.name, federation.generated, federation.record_unit) == (name, False, "one row")
    assert spell(federation, "a") == ["café", "x y"]


@pytest.mark.parametrize(
    "times",
    [
        [10, "9", 9.5],
        ["2024-03-02", "2024-03-01T12:00:00+05:00", "2024-03-01 08:00:00Z"],
    ],
)
def test_times_are_compared_by_value(write_rows, load_file, spell, times):
    path = write_rows({"client": "a", "at": at, "text": text} for at, text in zip(times, "zxy", strict=True))
    assert spell(load_file(path, time_column="at"), "a") == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("time", "shown"),
    [
        ("01/02/2024", "of the form '##/##/####'"),
        (None, "empty"),
        ("inf", "unusable"),
        (True, "unusable"),
        ("2024-01-02", "of the form '####"),
    ],
)
def test_a_bad_time_is_named(write_rows, load_file, time, shown):
    path = write_rows({"client": "a", "at": at, "text": "x"} for at in [1, time])
    with pytest.raises(InputError, match=f"line 2: 'at' is {shown}"):
        load_file(path, time_column="at")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"client": "a", "text": "x"', "not valid JSON"),
        (b'["a", "x"]', "not a JSON object"),
        (b'{"client": "a", "text": "caf\xe9"}', "not UTF-8"),
        (b'{"user": "a", "text": "x"}', "no column 'client' .*'user', 'text'"),
        (b'{"client": "a", "Text": "x", "TEXT": "y"}', "several columns match 'text'"),
        (b'{"client": " ", "text": "x"}', "'client' is empty"),
        (b'{"client": null, "text": "x"}', "'client' is empty"),
        (b'{"client": "a", "text": ["x"]}', "must be text"),
    ],
)
def test_a_bad_line_is_named(tmp_path, load_file, line, cause):
    (tmp_path / "a.jsonl").write_bytes(GOOD + b"\n" + line)
    with pytest.raises(InputError, match=rf"a\.jsonl, line 3: .*{cause}"):
        load_file(tmp_path / "a.jsonl")


def test_a_row_without_a_record_id_is_refused(write_rows, load_file):
    with pytest.raises(InputError, match="line 1: 'record' is empty"):
        load_file(write_rows([{"client": "a", "record": "", "text": "x"}]), record_column="record")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", None, "does not exist$"),
        ("Shakespear", None, 'did you mean the built-in source "shakespeare"'),
        (".", None, "holds no file"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.csv", b"client,text\n", "is empty"),
        ("a.xls", b"PK", "no known format"),
        ("a.xlsx", b"PK", "damaged, has a password"),
        ("a.jsonl.gz", GOOD, "Not a gzipped file"),
        ("a.jsonl.gz", gzip.compress(GOOD, mtime=0)[:-10], "cannot read"),
        ("a.jsonl", b'{"client": "a", "text": null}', "no word"),
    ],
)
def test_a_bad_file_is_named(tmp_path, load_file, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_file(tmp_path / name)


def test_an_unused_record_column_is_warned_about(write_rows, load_file):
    path = write_rows([{"client": "a", "Patient_ID": 1, "text": "x"}])
    (warning,) = load_file(path).warnings
    assert 'data.record_column = "Patient_ID"' in warning
    assert not load_file(path, record_column="patient_id").warnings
    assert not load_file(path, client_column="patient id").warnings
