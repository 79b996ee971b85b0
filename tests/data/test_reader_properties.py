"""Random rows, saved in each format, load as a plain loop over the rows would have them."""

import csv
import gzip
import json
import random

import numpy as np
import polars as pl
import pytest
from tokenizers import Tokenizer, trainers

from fedmeta.data.readers import batches, parquet, spool
from fedmeta.data.text import encoding
from fedmeta.data.text.encoding import Encoder, build_vocabulary
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError

IDS = ["007", "7", "7.5", "1e3", "NA", "null", "true", "a,b", 'say "x"', "é", "東京", "=1+1"]
PIECES = [
    *[
        "cat",
        "Dog",
        "it's",
        "it\u2019s",
        "007",
        "мир",
        "ΔΡΟΜΟΣ",
        "नमस्ते",
        "東京",
        "ที่",
        "e\u0301",
        "\u0301",
        "\ufb01",
        "\xa8",
    ],
    *[
        " ",
        " ",
        " ",
        "  ",
        ",",
        ";",
        "|",
        '"',
        "'",
        "\\",
        "\n",
        "\r\n",
        "\xa0",
        "\u2028",
        "\xad",
        "\x00",
        "🙂",
        "[START]",
    ],
]
COLUMNS = ["client", "record", "sent", "text"]


def random_text(draw):
    return "".join(draw.choices(PIECES, k=draw.choice([0, 1, 4, 25])))


def random_rows(draw):
    return [
        {"client": draw.choice(IDS), "record": draw.choice(IDS), "sent": draw.randrange(9), "text": random_text(draw)}
        for _ in range(draw.randint(20, 60))
    ]


def save(path, rows, draw):
    kind, columns = path.suffixes[0], draw.sample(COLUMNS, len(COLUMNS))
    if kind == ".parquet":
        return pl.DataFrame(rows).select(columns).write_parquet(path, row_group_size=7)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding=draw.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        if kind == ".json":
            return json.dump(rows, file, indent=draw.choice([None, 1]))
        if kind == ".jsonl":
            return file.writelines(json.dumps(row, ensure_ascii=draw.random() < 0.5) + "\n" for row in rows)
        separator = "\t" if kind == ".tsv" else draw.choice(",;|")
        quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(file, columns, delimiter=separator, quoting=quoting)
        writer.writeheader()
        return writer.writerows(rows)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".tsv", ".jsonl", ".jsonl.gz", ".json", ".parquet", "shards"])
@pytest.mark.slow
def test_any_format_gives_the_records_of_a_plain_loop(tmp_path, monkeypatch, load_file, spell, suffix, seed):
    draw = random.Random(f"{suffix}/{seed}")
    rows = random_rows(draw)
    if seed == 3:  # as if the file were larger than memory
        monkeypatch.setattr(spool, "PART_BYTES", 700)
        monkeypatch.setattr(batches, "_ROWS", 5)
        monkeypatch.setattr(parquet, "_ROWS", 5)
    if suffix == "shards":
        for shard, name in enumerate(["part-2.csv", "part-9.parquet", "part-10.jsonl.gz"]):
            save(tmp_path / name, rows[shard * len(rows) // 3 : (shard + 1) * len(rows) // 3], draw)
    else:
        save(tmp_path / f"part-0{suffix}", rows, draw)
    record_column, time_column = "record" if seed % 2 else None, "sent" if seed > 1 else None
    federation = load_file(tmp_path / "part-*", record_column=record_column, time_column=time_column, window=3)

    vocabulary, truth = federation.vocabulary, {}
    for index, row in enumerate(sorted(rows, key=lambda row: row["sent"]) if time_column else rows):
        words = truth.setdefault(row["client"], {}).setdefault(row["record"] if record_column else index, [])
        words += map(vocabulary.word, vocabulary.encode([row["text"]])[0])
        assert "[UNK]" not in words
    loaded = {client: spell(federation, client) for client in federation.training}
    assert loaded == {client: list(map(" ".join, records.values())) for client, records in truth.items()}


@pytest.mark.parametrize("seed", range(5))
def test_removing_a_record_changes_no_other(tmp_path, write_rows, read, seed):
    rows = random_rows(random.Random(seed))
    rows = [row | {"client": "c", "text": f"r{IDS.index(row['record'])} {row['text']}"} for row in rows]
    settings = {"record_column": "record", "time_column": "sent"}
    whole = read(write_rows(rows), **settings)["c"]
    gone = rows[0]["record"]
    rest = read(write_rows(row for row in rows if row["record"] != gone), **settings)["c"]
    assert rest == [record for record in whole if record.split()[0] != f"r{IDS.index(gone)}"]
    assert len(rest) == len(whole) - 1


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".csv.gz"])
@pytest.mark.slow
def test_a_damaged_file_loads_or_is_refused_but_never_crashes(tmp_path, load_file, suffix):
    draw, path, refused = random.Random(suffix), tmp_path / f"a{suffix}", 0
    save(path, random_rows(draw)[:5], draw)
    intact = path.read_bytes()
    for _ in range(25):
        place = draw.randrange(len(intact))
        path.write_bytes(intact[:place] + draw.choice([b'"', b"\xff", b"\n", b"{", b"\t"]) + intact[place + 3 :])
        try:
            load_file(path, record_column="record", time_column="sent")
        except InputError as error:
            refused += path.name in str(error)
    assert refused >= 5


@pytest.mark.parametrize("seed", range(3))
def test_tokenising_each_distinct_piece_once_is_tokenising_each_row(monkeypatch, seed):
    monkeypatch.setattr(encoding, "_BYTES_FOR_POLARS", 5000)
    monkeypatch.setattr(encoding, "_MOST_REMEMBERED", 100)
    draw = random.Random(seed)
    texts = [random_text(draw) for _ in range(500)]
    vocabulary = build_vocabulary([pl.Series(texts[:200]), pl.Series(texts[200:])], 60)
    assert vocabulary.splits_at_spaces

    library = Tokenizer.from_str(vocabulary.to_json())
    tokens, lengths = Encoder(vocabulary).encode(pl.Series(texts))
    assert [ids.tolist() for ids in np.split(tokens, np.cumsum(lengths)[:-1])] == [library.encode(t).ids for t in texts]
    trainer = trainers.WordLevelTrainer(vocab_size=60, special_tokens=["[UNK]", "[START]"], show_progress=False)
    library.train_from_iterator(texts, trainer)
    assert library.get_vocab() == {vocabulary.word(token): token for token in range(vocabulary.size)}


def test_a_tokenizer_that_reads_across_spaces_gets_whole_rows(tmp_path, write_rows, read):
    layout = json.loads(Vocabulary.build(["a"], 3).to_json())
    layout["pre_tokenizer"] = None
    layout["model"]["vocab"]["a b"] = 3
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))
    path = write_rows({"client": "c", "text": text} for text in ["a b", "a", "a a"])
    assert read(path, tokenizer=str(tmp_path / "tokenizer.json")) == {"c": ["a b", "a", "[UNK]"]}
