"""Each format's own ways, as people really save it."""

import json
from datetime import date, datetime

import polars as pl
import pytest

from fedmeta.data.readers import json_files
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.lines import LONGEST_LINE
from fedmeta.data.text.own_files import read_records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError

CLEAN = {"007": ["hello there", "bye"], "7": ["hi"]}


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffClient ,TEXT\r\n007,"hello, there"\r\n\r\n  \r\n7,hi\r\n 007 ,bye\r\n,\r\n',
        "client;text\r007;hello, there\r7;hi\r007;bye",
        'sep=;\nclient;text;\n007;"hello\nthere";\n7;hi;\n007;bye\n',
        'Messages, March\n\nExported,today,by,me\nclient, text\n007, "hello, there"\n7, hi\n007, bye\n',
        "client,text\n007,hello there\n\ufeffclient,text\n7,hi\n007,bye\n",
        'text\tclient\n"hello" there\t007\nhi"\t7\nbye\t007\n',
        ",client,text\n0,007,hello there\n1,7,hi\n2,007,bye\n",
    ],
)
def test_a_table_saved_another_way_is_the_same(save, read, content):
    assert read(save("a.csv", content)) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\nuser;body\na;x\n", "line 2: there is no column 'client' .*'user', 'body'"),
        ("user,body\na,x\nb,one; two; three\n", "line 1: there is no column 'client' .*'user', 'body'"),
        ("user,body,tag\na,x,\nb,y,\n", "line 1: there is no column 'client' .*'user', 'body', 'tag'"),
        ("client,body\na,x,y,z\n", "line 1: there is no column 'text' .*'client', 'body'"),
        ("client,text,text\na,x,y\n", "several columns match 'text'"),
        ('client,text\na,"x\ny"\nb,one, two\n', "line 4: the header has 2 fields and this row has 3"),
        ("client,text\na,broken\nline\n", "line 3: the header has 2 fields and this row has 1"),
        ('client,text\na,"open\nb,x\n', "line 2: a quote is not closed"),
        ('client\ttext\na\t"open\nb\tsix" tall\n', "line 2: a quote opens here and takes in the rows below"),
        ("client,text\n\n,x\n", "line 3: 'client' is empty"),
        ("client,text\na,café\n".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("client,text\na,x\n".encode("utf-16"), "line 1: the text is not UTF-8"),
    ],
)
def test_an_ambiguous_table_names_its_line_and_the_cause(save, read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(save("a.csv", content))


def test_quotes_can_be_text(save, read):
    path = save("a.tsv", 'client\ttext\na\t"open\nb\tsix" tall\n')
    assert read(path, quotes=False) == {"a": ["open"], "b": ["six tall"]}


def test_one_id_in_two_spellings(save, load_file):
    federation = load_file(save("a.csv", "client,text\nJos\xe9,x\nJose\u0301,x\nanna,x\nAnna,x\n"))
    assert {client: federation.size(client) for client in federation.training} == {"Jos\xe9": 2, "anna": 1, "Anna": 1}
    assert ["client ids 'Anna' and 'anna'" in warning for warning in federation.warnings] == [True]


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (pl.Series([2**62 + 1, 7]), [str(2**62 + 1), "7"]),
        (pl.Series([7.0, 7.5]), ["7", "7.5"]),
        (pl.Series(["007", "7"], dtype=pl.Categorical), ["007", "7"]),
        (pl.Series([b"\x00\xff", b"\x01"]), ["00ff", "01"]),
    ],
)
def test_typed_parquet_ids_become_text(tmp_path, read, ids, names):
    pl.DataFrame({"Client": ids, "text": ["x", None], "other": [[1], [2]]}).write_parquet(tmp_path / "a[1].parquet")
    assert read(tmp_path / "a[1].parquet") == dict(zip(names, [["x"], [""]], strict=True))


@pytest.mark.parametrize("times", [[2, 1], [date(2024, 2, 1), date(2024, 1, 2)], [datetime.max, datetime(2024, 1, 2)]])
def test_typed_parquet_times_order_records(tmp_path, read, times):
    pl.DataFrame({"client": "a", "at": times, "text": ["y", "x"]}).write_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", time_column="at") == {"a": ["x", "y"]}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"user": ["a"], "text": ["x"]}, "no column 'client' .*'user', 'text'"),
        ({"client": ["a", None], "text": ["x", "y"]}, "row 2: 'client' is empty"),
        ({"client": [2.0**60], "text": ["x"]}, "lost its last digits"),
        ({"client": ["a"], "text": [["x"]]}, "must be text"),
        (None, "cannot read .* as Parquet"),
    ],
)
def test_a_bad_parquet_file_is_named(save, read, columns, cause):
    path = save("a.parquet", "client,text\n")
    if columns:
        pl.DataFrame(columns).write_parquet(path)
    with pytest.raises(InputError, match=cause):
        read(path)


def test_a_partitioned_parquet_folder(tmp_path, save, read):
    rows = [{"client": client, "text": text} for client, texts in CLEAN.items() for text in texts]
    for (client,), part in pl.DataFrame(rows).partition_by("client", as_dict=True, include_key=False).items():
        part.write_parquet(save(f"client={client}/part-0.parquet", ""))
    save("_SUCCESS", "")
    assert read(tmp_path) == CLEAN


@pytest.mark.parametrize("indent", [None, 2])
def test_leaf_samples_of_each_kind(save, read, indent):
    user_data = {
        "007": {"x": ["hello there", "bye"], "y": ["a", "b"]},
        "tweets": {"x": [["1467810369", "Mon Apr 06", "NO_QUERY", "tweets", "so sleepy"]], "y": [0]},
        "reddit": {"x": [[["<BOS>", "one", "long"], ["comment", "<EOS>", "<PAD>"]]], "y": [{}]},
    }
    document = {"users": list(user_data), "num_samples": [9, 9, 9], "user_data": user_data}
    expected = {"007": ["hello there", "bye"], "tweets": ["so sleepy"], "reddit": ["one long comment"]}
    assert read(save("a.json", json.dumps(document, indent=indent))) == expected


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        ({"x": [[0.5, 1.0]]}, {}, "'a' holds .* not text"),
        ({"y": []}, {}, "no list `x`"),
        ({"x": ["hi"]}, {"record_column": "id"}, "a LEAF file has no columns"),
    ],
)
def test_a_bad_leaf_file_is_named(save, read, data, settings, cause):
    with pytest.raises(InputError, match=cause):
        read(save("a.json", json.dumps({"users": ["a"], "user_data": {"a": data}})), **settings)


@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_folder_with_a_file_or_a_subfolder_a_client(tmp_path, save, read, load_file, pattern):
    for name, content in {
        "007.txt": "\ufeffhello there\r\n\r\nbye",
        "7/note10.TXT": "last",
        "7/note2.txt": "two\nlines",
        "7/note3.txt": "",
        "7/photo.jpg": b"\xff\xd8",
        ".DS_Store": b"\xff",
        "7/._note2.txt": b"\xff",
    }.items():
        save(f"export [2]/{name}", content)
    source = tmp_path / "export [2]" / pattern
    assert read(source) == {"007": ["hello there", "bye"], "7": ["two lines", "", "last"]}
    federation = load_file(source)
    assert federation.record_unit == "one file of a subfolder, or one line of any other file"
    assert ["1, such as photo.jpg" in warning for warning in federation.warnings] == [True]


def test_shards_that_cannot_be_meant(tmp_path, save, load_file):
    with pytest.raises(InputError, match="matches no file"):
        load_file(tmp_path / "*.csv")
    for name in ("a.csv", "a (1).csv"):
        save(name, "client,text\na,x\n")
    assert ["is a copy of" in warning for warning in load_file(tmp_path).warnings] == [True]
    with pytest.raises(InputError, match=r"a part of it"):
        load_file(tmp_path / "*.csv", public=str(tmp_path / "a.csv"))
    save("b.txt", "x")
    with pytest.raises(InputError, match=r"both tables .* and text files"):
        load_file(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_an_endless_line_is_refused_unread(save, read, name):
    with pytest.raises(InputError, match="line 2: longer than the limit of 10,000,000 characters"):
        read(save(name, b"\n" + b"x" * (LONGEST_LINE + 1) + b"x" * 20_000 + b"\xff"))


def test_other_limits_on_length(save, read, monkeypatch):
    pl.DataFrame({"client": "a", "text": ["x", "x" * (LONGEST_LINE + 1)]}).write_parquet(path := save("a.parquet", ""))
    with pytest.raises(InputError, match="row 2: the text is longer than the limit"):
        read(path)
    monkeypatch.setattr(json_files, "LARGEST_DOCUMENT", 10)
    with pytest.raises(InputError, match="the limit for one JSON document"):
        read(save("a.json", '[{"client": "a", "text": "x"}]'))


def test_a_site_reads_its_own_files_and_writes_nothing(tmp_path, save, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save("notes-1.csv", "patient,note\n007,a b c\n7,\n")
    save("notes-2.jsonl", '{"patient": "007", "note": "c new"}')
    vocabulary = Vocabulary.build(["a b c"], 5)
    records = read_records(tmp_path / "notes-*", Layout(text="note", record="patient"), vocabulary, 2)
    assert records.windows.tolist() == [[1, 2, 3], [3, 4, -1], [1, 4, 0]]
    assert records.offsets.tolist() == [0, 3, 3]
    assert not (tmp_path / "cache").exists()
