import json
from collections import Counter

import numpy as np
import polars as pl
import pytest

from fedmeta.data.text.examples import ExampleEncoder
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.runs.tasks import federation_of
from tests.classification.notes import LABELS, encoding, notes, scenario_on


def by_client(tmp_path, rows, changes=None):
    federation = federation_of(scenario_on(tmp_path, rows, changes))
    return {client: federation.records(client).windows.tolist() for client in federation.training}


def relabelled(rows, change):
    return [row | {"label": change(row["label"])} for row in rows]


def test_labels_are_read_whatever_their_case_and_spacing(tmp_path):
    clean = by_client(tmp_path, notes())
    assert by_client(tmp_path, relabelled(notes(), lambda label: f" {label.upper()}\u00a0")) == clean
    assert [row[0] for row in clean["site-0"]] == [LABELS.index(row["label"]) for row in notes()[::4]]


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{},0", "{},00"])
def test_a_number_is_one_label_however_it_is_typed(tmp_path, spelling):
    numbered = relabelled(notes(), lambda label: spelling.format(10 * LABELS.index(label)))
    assert by_client(tmp_path, numbered, {"task.labels": [0, 10, 20]}) == by_client(tmp_path, notes())


@pytest.mark.parametrize("kind", ["commas", "python", "jsonl", "parquet"])
def test_several_labels_are_read_in_any_usual_form(tmp_path, kind):
    rows, multiple = notes(multiple=True), {"task.multiple": True}
    clean, lists = by_client(tmp_path, rows, multiple), relabelled(rows, lambda cell: cell.split(";") if cell else [])
    (tmp_path / "notes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in lists))
    pl.DataFrame(lists).write_parquet(tmp_path / "notes.parquet")
    if kind in ("commas", "python"):
        found = by_client(tmp_path, relabelled(lists, ", ".join if kind == "commas" else str), multiple)
    else:
        found = by_client(tmp_path, rows, multiple | {"data.source": str(tmp_path / f"notes.{kind}")})
    assert found == clean
    assert {row[0] for row in clean["site-0"]} == {0, 1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize(
    ("label", "message"), [("liver", "line 5: 'label' is 'liver'"), ("lung;skin", "task.multiple")]
)
def test_an_unknown_label_is_named_with_its_row(tmp_path, label, message):
    rows = notes()
    rows[3]["label"] = label
    with pytest.raises(InputError, match=message):
        by_client(tmp_path, rows)


def test_a_row_without_a_label_keeps_its_place_and_gives_no_example(tmp_path):
    rows = notes()
    rows[4]["label"] = " "
    federation = federation_of(scenario_on(tmp_path, rows))
    assert np.diff(federation.records("site-0").offsets)[:3].tolist() == [1, 0, 1]
    assert any("lack their text or their label" in warning for warning in federation.warnings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.labels": None}, "would reveal them"),
        ({"task.labels": ["Lung", "lung "]}, "read as one label"),
        ({"task.labels": ["a,b", "c"], "task.multiple": True}, "would split it"),
        ({"data.label_column": "diagnosis"}, r"no column 'diagnosis' \(data.label_column\)"),
        ({"data.public": None}, "would reveal its private words"),
        ({"data.source": "phones"}, "has no labels"),
        ({"task": None, "data.label_column": "label"}, "is for 'classification'"),
        ({"data.split": {"clients": 2, "skew": 1.0}, "data.record_column": "client"}, "would part"),
        ({"data.split": {"clients": 2}, "data.max_records": 5}, "text decides its client"),
        ({"data.split": {"clients": 2}, "client.nominal_records": "actual"}, "text decides its client"),
        ({"data.split": {"clients": 2}, "data.public": None, "data.public_clients": ["site-1"]}, "by a hash"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        by_client(tmp_path, notes(), changes)


def without_clients(count):
    return [{"text": f"{row['text']} {place}", "label": row["label"]} for place, row in enumerate(notes(1, count))]


@pytest.mark.parametrize("skew", [None, 0.3])
def test_one_more_row_in_a_split_file_joins_one_client_and_moves_no_other(tmp_path, skew):
    rows, split = without_clients(400), {"data.split": {"clients": 5, "skew": skew}, "data.min_records": 0}
    whole, fewer = by_client(tmp_path, rows, split), by_client(tmp_path, rows[1:], split)
    (changed,) = (client for client in whole if whole[client] != fewer[client])
    assert whole[changed][1:] == fewer[changed]
    assert sum(map(len, whole.values())) == 400


def test_a_split_is_even_unless_it_is_skewed_by_label(tmp_path):
    def largest_shares(skew):
        found = by_client(tmp_path, without_clients(3000), {"data.split": {"clients": 10, "skew": skew}})
        counts = Counter((row[0], client) for client, rows in found.items() for row in rows)
        return [max(counts[label, client] for client in found) / 1000 for label in range(3)]

    assert max(largest_shares(None)) < 0.14
    assert min(largest_shares(0.1)) > 0.25


def test_the_order_of_the_labels_moves_no_row_to_another_client(tmp_path):
    def texts(labels):
        found = by_client(
            tmp_path, without_clients(300), {"data.split": {"clients": 4, "skew": 0.5}, "task.labels": labels}
        )
        return {client: [row[1:] for row in rows] for client, rows in found.items()}

    assert texts(LABELS) == texts(LABELS[::-1])


def test_a_long_pair_keeps_a_part_of_both_texts():
    encoder = ExampleEncoder(Vocabulary.from_words(["a", "b"]), 6)
    tokens = encoder.tokens(["a " * 9, "a", "a " * 9], ["b " * 9, "b " * 9, "b"])
    assert tokens.tolist() == [[1, 2, 2, 1, 3, 3], [1, 2, 1, 3, 3, 3], [1, 2, 2, 2, 1, 3]]


def test_an_encoders_marks_stay_around_a_text_that_is_cut_and_no_text_can_spell_one(tmp_path, encoder_of):
    vocabulary = federation_of(scenario_on(tmp_path, None, encoding(encoder_of("bert")))).vocabulary
    long, spelt = ExampleEncoder(vocabulary, 6).tokens(["the " * 9, "[SEP]"]).tolist()
    assert long == [0, 4, 4, 4, 4, 2]
    assert spelt.count(2) == 1
