import csv
import io
import json
from itertools import islice, repeat

import openpyxl
import polars as pl
import pytest
import torch

import fedmeta
from fedmeta.errors import InputError
from fedmeta.runs.model_file import read_model, save_model
from tests.classification.notes import LABELS, notes, scenario_on, write_csv
from tests.commands import run_command
from tests.export.classifiers import stored_classifier, stored_encoder
from tests.export.models import WORDS, built_in, stored

TEXTS = ["see you", "", "red cat, soon", "cat"]
ROWS = [{"id": place, "text": text or None} for place, text in enumerate(TEXTS)]


@pytest.fixture
def run(tmp_path):
    return stored_classifier(tmp_path / "run")


def table_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    for cells in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(cells))
    book.save(path)


@pytest.mark.parametrize("multiple", [False, True])
def test_each_row_gets_the_models_chances_and_one_with_no_text_gets_none(tmp_path, multiple):
    run, texts = stored_classifier(tmp_path / "run", multiple=multiple), [*TEXTS, " ", None, float("nan")] * 11
    found, model = fedmeta.predict(run, texts), fedmeta.load_model(run)
    assert [each.row for each in found] == list(range(1, len(texts) + 1))
    for each, text in zip(found, texts, strict=True):
        if not (isinstance(text, str) and text.strip()):
            assert (each.label, each.labels, each.chances) == (None, (), {})
            continue
        (logits,) = model(torch.tensor([[WORDS.start_id, *WORDS.encode([text])[0]]]))
        chances = dict(zip(LABELS, (logits.sigmoid() if multiple else logits.softmax(0)).tolist(), strict=True))
        given = [label for label in LABELS if chances[label] > 0.5] if multiple else [max(LABELS, key=chances.get)]
        assert each.chances == pytest.approx(chances, abs=1e-6)
        assert each.label == ";".join(given)


@pytest.mark.parametrize(
    ("name", "first", "write"),
    [
        ("new.csv", 2, lambda path: write_csv(path, ROWS)),
        ("new.xlsx", 2, lambda path: write_workbook(path, ROWS)),
        ("new.jsonl", 1, lambda path: pl.DataFrame(ROWS).write_ndjson(path)),
        ("new.json", 1, lambda path: path.write_text(json.dumps(ROWS))),
        ("new.parquet", 1, lambda path: pl.DataFrame(ROWS).write_parquet(path)),
        ("table.txt", 2, lambda path: pl.DataFrame(ROWS).write_csv(path, separator="\t")),
        ("new.txt", 1, lambda path: path.write_text("\n".join(TEXTS))),
        ("new", 1, lambda path: path.write_text("\r\n".join(TEXTS))),
    ],
)
def test_every_format_gives_the_same_rows(tmp_path, run, name, first, write):
    write(tmp_path / name)
    expected = [(each.row + first - 1, each.text, each.chances) for each in fedmeta.predict(run, TEXTS)]
    assert [(each.row, each.text, each.chances) for each in fedmeta.predict(run, tmp_path / name)] == expected


def test_a_blank_row_of_a_table_keeps_its_place(tmp_path, run):
    (tmp_path / "new.csv").write_text('text\n\n"see\nyou"\n""\ntext\n')
    found = fedmeta.predict(run, tmp_path / "new.csv")
    assert [(each.row, each.text) for each in found] == [(2, ""), (3, "see\nyou"), (5, ""), (6, "text")]
    write_workbook(tmp_path / "new.xlsx", [{"text": each.text or None} for each in found])
    assert [each.text for each in fedmeta.predict(run, tmp_path / "new.xlsx")] == [each.text for each in found]


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_the_rows_of_a_folder_name_their_files_and_copies_stay(tmp_path, run, suffix):
    (tmp_path / "new").mkdir()
    for name in "ab":
        (tmp_path / "new" / f"{name}.{suffix}").write_text("cat\n" if suffix == "txt" else "text\ncat\n")
    rows = table_of(run_command(tmp_path, "predict", "run", "new").out)
    assert [(row["file"], row["text"]) for row in rows] == [(f"a.{suffix}", "cat"), (f"b.{suffix}", "cat")]


def test_rows_are_read_only_as_they_are_needed(run):
    assert len(list(islice(fedmeta.Predictor(run).predict(repeat("cat")), 100))) == 100


def test_the_command_prints_what_it_would_write_and_no_cell_is_a_formula(tmp_path):
    stored_classifier(tmp_path / "run", labels=["=a", "+b"])
    write_csv(tmp_path / "new.csv", [{"id": 1, "note": "=cat"}, {"id": 2, "note": ""}, {"id": 3, "note": "é\nsee"}])
    arguments = "predict", "run", "new.csv", "--set", "data.text_column=note"
    rows = table_of(run_command(tmp_path, *arguments).out)
    assert run_command(tmp_path, *arguments, "--out", "out.csv").status == 0
    assert table_of((tmp_path / "out.csv").read_bytes().decode()) == rows
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0
    assert list(rows[0]) == ["row", "text", "label", "chance_=a", "chance_+b"]
    assert [row["text"] for row in rows] == ["'=cat", "", "é\nsee"]
    assert rows[0]["label"] in ("'=a", "'+b")
    assert list(rows[1].values()) == ["3", "", "", "", ""]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run new.csv --out new.csv", "exists already"),
        ("run new.csv --out link.csv", "exists already"),
        ("run new.csv --out none/out.csv", "no folder none"),
        ("run none.csv", "does not exist"),
        ("run empty.txt --out out.csv", "is empty"),
        ("run late.txt", "line 101"),
        ("run late.txt --out out.csv", "data.encoding"),
        ("run new.csv --set data.text_column=note", "no column 'note'"),
        ("run new.csv --set data.header=3", "data.header"),
        ("run new.csv --set data.text_column=2", "data.header = false"),
        ("run new.csv --set data.window=3", "no effect"),
        ("run new.csv --set data.pair_column=id", "single texts"),
        ("pairs new.csv", "--set data.pair_column"),
        ("pairs late.txt --set data.pair_column=id", "pairs of texts"),
        ("words new.csv", "fedmeta suggest"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, run, arguments, cause):
    stored_classifier(tmp_path / "pairs", pairs=True)
    stored(tmp_path / "words", built_in())
    write_csv(new := tmp_path / "new.csv", ROWS)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "late.txt").write_bytes(b"cat\n" * 100 + b"\xe9\n")
    (tmp_path / "link.csv").symlink_to("nowhere.csv")
    before = sorted(tmp_path.iterdir()), new.read_bytes()
    outcome = run_command(tmp_path, "predict", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert (sorted(tmp_path.iterdir()), new.read_bytes()) == before


def test_suggest_sends_a_classifier_to_predict(run):
    with pytest.raises(InputError, match="fedmeta predict"):
        fedmeta.suggest(run, "see")


def test_a_model_that_has_diverged_labels_nothing(run):
    task, module = read_model(run)
    module.output.bias.data.fill_(torch.nan)
    save_model(run / "model.safetensors", task, module)
    with pytest.raises(InputError, match="diverged"):
        fedmeta.predict(run, TEXTS)


def test_a_sites_model_of_pairs_is_given_its_base_and_its_columns(tmp_path, encoder_of):
    run, base = stored_encoder(tmp_path / "run", encoder_of("bert"), pairs=True), encoder_of("bert")
    (run / "scenario.toml").unlink()
    (tmp_path / "new.csv").write_bytes("a rash é;mild\ncough;\n".encode("cp1252"))
    saved = {"header": False, "encoding": "cp1252", "text_column": 1, "pair_column": 2}
    found = fedmeta.predict(run, tmp_path / "new.csv", base=base, overrides={f"data.{k}": v for k, v in saved.items()})
    assert found == fedmeta.predict(run, [("a rash é", "mild"), ("cough", None)], base=base)
    with pytest.raises(InputError, match="item 1 is no pair"):
        fedmeta.predict(run, ["ab"], base=base)


@pytest.mark.slow
def test_a_runs_folder_gives_the_columns(tmp_path):
    rows = [{"client": row["client"], "note": row["text"], "why": "mild", "label": row["label"]} for row in notes()]
    changes = {"data.text_column": "note", "data.pair_column": "why", "server.rounds": 1}
    run = fedmeta.run(scenario_on(tmp_path, rows, changes), out=tmp_path / "run").folder
    (found,) = fedmeta.predict(run, write_csv(tmp_path / "new.csv", [{"why": "severe", "note": "a cough"}]))
    assert (found.text, found.pair, list(found.chances)) == ("a cough", "severe", LABELS)
