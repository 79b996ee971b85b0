"""Tables as other programs export them: quoted, named `.txt`, with no header row, or in another encoding."""

import csv
import gzip
import io
import json
import random

import pytest

from fedmeta.data.federation.loading import load_federation
from fedmeta.data.federation.row_loader import layout_of
from fedmeta.data.federation.sketch import sketch_of, views_of
from fedmeta.data.file_format import FileFormat
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.own_files import read_own_text
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.site.policy import parse_policy
from fedmeta.deploy.site.records import load_site_records
from fedmeta.errors import InputError

ROWS = [("ana", "see you at the café, then"), ("ben", "thanks; it was €5"), ("ana", "bye")]
NAMED = [("client", "text"), *ROWS]
BY_POSITION = {"header": False, "client_column": 1, "text_column": 2}
SECRET = "my diagnosis is secret"


def written(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def source_rows(path, **settings):
    return SourceRows(find_source(path, "data.source"), layout_of(DataSettings(source=str(path), **settings)))


def rows_of(path, **settings):
    return [row for table in source_rows(path, **settings).tables() for row in table.select("client", "text").rows()]


def words_of(vocabulary):
    return set(map(vocabulary.word, vocabulary.word_ids()))


def test_a_quoted_text_may_hold_tabs_and_line_breaks(save):
    path = save("q.tsv", 'client\ttext\nana\t"try this:\n\tone()\n\ttwo()"\nben\tthanks\n')
    assert rows_of(path) == [("ana", "try this:\n\tone()\n\ttwo()"), ("ben", "thanks")]


def test_two_typed_quotes_never_enclose_other_clients_rows(save):
    path = save("a.tsv", 'client\ttext\nana\t"well then\nben\thello\ncy\tmine is 27"\ndi\tbye\n')
    with pytest.raises(InputError, match="line 2: a quote opens here"):
        rows_of(path)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt"])
def test_whatever_the_csv_module_writes_is_read_back(save, name, separator):
    draw = random.Random(name + separator)
    pieces = ["word", " ", ",", ";", "|", "\t", '"', "\n", "\r\n", "\nben\tthanks\n"]
    rows = [(f"c{draw.randrange(5)}", "".join(draw.choices(pieces, k=draw.randrange(8)))) for _ in range(60)]
    trust = {"quotes": "trusted"} if separator == "\t" else {}
    assert rows_of(save(name, written([("client", "text"), *rows], separator)), **trust) == rows
    assert rows_of(save(name, written(rows, separator)), **BY_POSITION, **trust) == rows


def test_json_may_leave_out_a_null_text_but_not_rename_it(save):
    photo, message = '{"client": "ana"}', '{"client": "ben", "text": "hi"}'
    for content in (f"{photo}\n{message}", f"[\n{photo},\n{message}\n]"):
        assert rows_of(save("a.jsonl", content)) == [("ana", ""), ("ben", "hi")]
    with pytest.raises(InputError, match="line 2: there is no column 'text'"):
        rows_of(save("a.jsonl", message + '\n{"client": "ana", "body": "hi"}'))


def test_a_folder_of_tables_saved_as_text(tmp_path, save):
    save("README.txt", "About these files")
    save("part-1.txt", "Messages\n\n" + written(NAMED[:2], "\t"))
    save("part-2.txt", written([NAMED[0], *ROWS[1:]], "\t"))
    assert rows_of(tmp_path) == ROWS
    save("ana.txt", "hello")
    with pytest.raises(InputError, match=r"text files and a table \(part-2\.txt\)"):
        rows_of(tmp_path)


def test_text_that_may_be_a_table_is_never_one_client_in_silence(tmp_path, save, load_file):
    with pytest.raises(InputError, match=r"no column 'client' .*'sender', 'body'.*data\.header = false"):
        load_file(save("rows.txt", written([("sender", "body"), *ROWS], "\t")))
    assert ["has fields like a table" in each for each in load_file(tmp_path).warnings] == [True]
    assert ["text of one client" in each for each in load_file(save("rows.txt", written(ROWS))).warnings] == [True]


@pytest.mark.parametrize("keys", [{}, BY_POSITION])
@pytest.mark.parametrize("prose", ["\tOne, two\n\tthree, four\n", "One, text, two\nthree and four\n"])
def test_public_prose_is_no_table(save, load_file, keys, prose):
    source = save("a.csv", written(ROWS if keys else NAMED))
    federation = load_file(source, public=str(save("public.txt", prose)), **keys)
    assert {"one", "two", "three", "four"} <= words_of(federation.vocabulary)


def test_columns_by_position(save, read):
    path = save("a.csv", "later;2;7;ana\n\nother;3;8;ana\nsooner;1;7;ana\n")
    keys = {"header": False, "text_column": 1, "time_column": 2, "record_column": 3, "client_column": 4}
    assert read(path, **keys) == {"ana": ["sooner later", "other"]}


def test_a_doubt_about_the_separator_needs_the_key(save):
    path = save("a.csv", "ana;hello, you\nben;thanks, bye\n")
    with pytest.raises(InputError, match=r"',' or by ';'; set data\.separator"):
        rows_of(path, **BY_POSITION)
    assert rows_of(path, separator=";", **BY_POSITION) == [("ana", "hello, you"), ("ben", "thanks, bye")]
    assert rows_of(save("a.csv", "sep=;\nana;hello, you\n"), **BY_POSITION) == [("ana", "hello, you")]


@pytest.mark.parametrize(
    ("name", "content", "keys", "cause"),
    [
        ("a.csv", f"ana,{SECRET}\nben,x\n", {}, r"line 1: there is no column 'client' .*data\.header = false"),
        ("a.csv", f"client,{SECRET}\n", {}, r"no column 'text' .*data\.header = false"),
        ("a.txt", f"ana,{SECRET}\n", {"record_column": "id"}, r"data\.header = false"),
        ("a.txt", f"ana\t{SECRET}\nben\tx\n", {}, r"data\.header = false"),
        ("a.csv", f"ana,{SECRET}\n", {"header": False}, "client_column is 'client'; .* from 1 to 2"),
        ("a.csv", f"ana,{SECRET}\n", BY_POSITION | {"text_column": 3}, "text_column is '3'; .* from 1 to 2"),
        ("a.csv", f"ana,x\nben,{SECRET},y\n", BY_POSITION, "line 2: the first row has 2 fields and this row has 3"),
        ("a.csv", f"ana,{SECRET}\n", BY_POSITION | {"time_column": 2}, "line 1: '2' is unusable"),
        ("a.csv", f"client,text\nana,{SECRET}\n", BY_POSITION, "line 1 is a header row"),
        ("a.json", json.dumps({"users": [], "user_data": {"a": {"x": [{"t": SECRET}]}}}), {}, "is not text"),
        ("a.csv", f"ana,{SECRET}\n", BY_POSITION | {"public_clients": "a.csv"}, "lists entry 1"),
    ],
)
def test_an_error_names_the_cause_and_prints_no_row(tmp_path, monkeypatch, save, load_file, name, content, keys, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause) as error:
        load_file(save(name, content), **keys)
    assert "diagnosis" not in str(error.value)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"text_column": 2}, r"needs data\.header = false"),
        ({"encoding": "ansi"}, "cp1252"),
        ({"encoding": "base64"}, "no text encoding"),
        ({"time_column": "at", "time_format": "dd/mm/yyyy"}, "no strptime format"),
        ({"time_column": "at", "time_format": "%Y %Y"}, "no strptime format"),
        ({"time_format": "%Y"}, r"needs data\.time_column"),
    ],
)
def test_an_unusable_key_is_named(keys, cause):
    with pytest.raises(ValueError, match=cause):
        DataSettings(source="a.csv", **keys)


@pytest.mark.parametrize("encoding", ["cp1252", "UTF-16", "utf-16-be", "gb18030"])
@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.csv.gz", "a.jsonl", "a.json"])
def test_a_named_encoding_is_read_and_none_is_guessed(save, name, encoding):
    objects = [json.dumps(dict(zip(NAMED[0], row, strict=True)), ensure_ascii=False) for row in ROWS]
    text = {"a.jsonl": "\r\n".join(objects), "a.json": f"[{','.join(objects)}]"}.get(name, written(NAMED, "\t"))
    path = save(name, gzip.compress(text.encode(encoding)) if name.endswith(".gz") else text.encode(encoding))
    assert rows_of(path, encoding=encoding) == ROWS
    with pytest.raises(InputError, match=r"not UTF-8; set data\.encoding"):
        rows_of(path)


@pytest.mark.parametrize(("saved", "named"), [("utf-8", "utf-16"), ("utf-16", "cp1252")])
def test_a_wrong_encoding_is_refused_where_it_shows(save, saved, named):
    with pytest.raises(InputError, match=f"not {named.upper()}"):
        rows_of(save("ana.txt", "hello there\n".encode(saved)), encoding=named)


def test_the_keys_enter_the_cache_and_the_fingerprint(save, load_file):
    path = save("a.csv", "client,text\nana,\xe0\n".encode("cp1252"))
    western, cyrillic = (load_file(path, encoding=each) for each in ("cp1252", "cp1251"))
    assert (words_of(western.vocabulary), words_of(cyrillic.vocabulary)) == ({"\xe0"}, {"\u0430"})
    assert western.fingerprint != cyrillic.fingerprint
    assert western.fingerprint == load_file(path, encoding="Windows-1252").fingerprint


def test_the_same_rows_saved_another_way_are_the_same_data(save):
    plain = sketch_of(source_rows(save("a.csv", written(NAMED))).tables())
    path = save("b.txt", written(ROWS, "\t").encode("utf-16"))
    other = sketch_of(source_rows(path, encoding="utf-16", **BY_POSITION).tables())
    assert [each.tolist() for each in other] == [each.tolist() for each in plain]


def test_a_tasks_rows_are_the_same_data_without_their_header(save):
    def sketches(rows, column, **keys):
        layout = layout_of(DataSettings(**keys), [column], whole=True)
        (table,) = SourceRows(find_source(save("a.csv", written(rows)), "data.source"), layout).tables()
        return [sketch_of([view]) for view in views_of(table, layout)]

    rows = [("north", 31, 1250), ("south", 48, 1720)]
    named = sketches([("client", "size", "rent"), *rows], "rent")
    for other, is_same in ((rows, True), ([("north", 35, 1250)], False)):
        unnamed = sketches(other, "3", header=False, client_column=1)
        assert any(one.overlaps(another) for one in named for another in unnamed) == is_same


def test_public_files_are_read_as_the_source_is_or_by_their_own_keys(save):
    keys = {"source": str(save("a.txt", written(ROWS, "\t").encode("utf-16"))), "encoding": "utf-16", **BY_POSITION}

    def words(**public):
        settings = DataSettings(min_records=0, **keys, **public)
        return words_of(load_federation(settings, protected=True, hold_out_clients=False).vocabulary)

    assert words(public=str(save("p.txt", "x\tné\ny\there\n".encode("utf-16")))) == {"né", "here"}
    assert "thanks" in words(public_clients=str(save("agreed.txt", "ben\r\n".encode("utf-16"))))
    corpus = str(save("p.jsonl", '{"text": "né"}'))
    with pytest.raises(InputError, match=r"data\.public: .*not UTF-16.*data\.public_format"):
        words(public=corpus)
    assert words(public=corpus, public_format={"encoding": "utf-8"}) == {"né"}


def test_a_policy_takes_the_same_keys(tmp_path, save):
    save("notes.txt", "7\t01/03/2024\tété\n8\t02/01/2024\tnoël\n7\t02/03/2024\tnoël\n".encode("cp1252"))
    policy = parse_policy("""
        trust_coordinator = true
        evaluation.records = 1
        [data]
        file = "notes.txt"
        header = false
        encoding = "cp1252"
        record_column = 1
        time_column = 2
        time_format = "%d/%m/%Y"
        text_column = 3
        nominal_records = 2
        window = 1
    """)
    vocabulary = Vocabulary.build(["été noël"], 4)
    records = load_site_records(policy, tmp_path, vocabulary)
    words = [[vocabulary.word(token) for token in each.windows[:, 1]] for each in records]
    assert words == [["noël"], ["été", "noël"]]


def test_a_text_to_personalize_on_may_be_a_table_saved_as_text(save):
    vocabulary = Vocabulary.build(["ana hello client"], 5)
    records = read_own_text(save("mine.txt", "client\ttext\nana\thello\n"), FileFormat(), vocabulary, 1)
    assert [vocabulary.word(token) for token in records.windows[:, 1]] == ["hello"]
