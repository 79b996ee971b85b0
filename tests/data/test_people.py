"""One record is one person: within a client, across clients, and at a site."""

import hashlib
import json
import random

import polars as pl
import pytest

import fedmeta
from fedmeta.data.readers import batches, spool
from fedmeta.data.readers.layout import Layout
from fedmeta.data.text.own_files import read_records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.runs.tasks import federation_of
from tests.data.test_loading import known_words, load

PEOPLE = [f"p{index}" for index in range(40)]
VOCABULARY = Vocabulary.build(PEOPLE, 50)


def visits(seed=0):
    """Each row's text is its patient's id. p0 is at every client."""
    draw = random.Random(seed)
    pairs = [(f"c{draw.randrange(12)}", draw.choice(PEOPLE)) for _ in range(150)] + [(f"c{i}", "p0") for i in range(12)]
    return [{"client": client, "patient": patient, "text": patient} for client, patient in pairs]


def everywhere(most):
    return {"record_column": "patient", "record_scope": "federation", "max_clients_per_record": most}


@pytest.fixture
def known(tmp_path):
    (tmp_path / "tokenizer.json").write_text(VOCABULARY.to_json(), encoding="utf-8")
    return {"tokenizer": str(tmp_path / "tokenizer.json"), "min_records": 0}


@pytest.fixture(params=["in memory", "on disk"])
def any_size(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if request.param == "on disk":
        monkeypatch.setattr(spool, "PART_BYTES", 700)
        monkeypatch.setattr(batches, "_ROWS", 5)


@pytest.mark.usefixtures("any_size")
def test_recurring_ids_need_a_scope_but_are_described(write_rows, known):
    data = {"source": write_rows(visits()), "record_column": "patient", **known}
    advice = r"""such as 'p0' at 12 clients.*record_scope = "client".*record_scope = "federation\""""
    with pytest.raises(InputError, match=advice):
        fedmeta.plan({"data": data})
    (warning,) = fedmeta.describe_data({"data": data}).warnings
    assert warning.startswith("A protected run will be refused. Values of 'patient' recur")
    numbered = load(**data, record_scope="client")
    assert (numbered.record_unit, numbered.warnings) == ("all rows of one client that share 'patient'", ())
    assert (numbered.clients_per_record, numbered.fingerprint) == (1, load(**data, protected=False).fingerprint)


def test_ids_recur_in_any_spelling(write_rows, known):
    rows = [{"client": "a", "patient": "MRN-1", "text": "p1"}, {"client": "b", "patient": "mrn 1", "text": "p1"}]
    with pytest.raises(InputError, match="recur across clients"):
        load(write_rows(rows), record_column="patient", hold_out_clients=False, **known)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("most", [1, 3])
def test_a_person_is_kept_at_the_clients_of_their_lowest_hashes(write_rows, known, spell, most):
    rows, truth, blanked = visits(), {}, 0
    for row in rows:
        truth.setdefault(row["client"], {}).setdefault(row["patient"], []).append(row["text"])
    for person in PEOPLE:
        lots = {hashlib.sha256(json.dumps([person, c]).encode()).digest(): c for c in truth if person in truth[c]}
        for lot in sorted(lots)[most:]:
            truth[lots[lot]][person], blanked = [], blanked + 1
    federation = load(write_rows(rows), **everywhere(most), **known)
    assert {client: spell(federation, client) for client in truth} == {
        client: list(map(" ".join, records.values())) for client, records in truth.items()
    }
    assert (federation.clients_per_record, federation.blanked_records) == (most, blanked)
    (warning,) = federation.warnings
    assert f"{blanked} of the {sum(map(len, truth.values()))} records is left out" in warning
    assert federation.record_unit.startswith("one person: all rows that share 'patient', kept at")


@pytest.mark.parametrize("holdout", ["clients", "records"])
def test_adding_a_person_changes_what_trains_by_that_person_alone(write_rows, known, holdout):
    def trained(rows):
        data = {"source": write_rows(rows), **everywhere(2), **known, "test_fraction": 0.0, "validation_fraction": 0.0}
        scenario = fedmeta.load_scenario({"data": data, "evaluation": {"holdout": holdout, "records": 2}})
        held = Holdout(federation := federation_of(scenario), scenario.evaluation, None)
        return {client: held.training_records(client).windows.tolist() for client in federation.training}

    before, after = trained(row for row in visits() if row["patient"] != "p0"), trained(visits())
    assert 0 < sum(before[client] != after[client] for client in after) <= 2


@pytest.mark.usefixtures("any_size")
def test_a_private_clients_person_is_not_public_through_another_client(write_rows):
    rows = [
        {"client": "open", "patient": "shared", "text": "rare illness"},
        {"client": "open", "patient": "own", "text": "cough"},
        {"client": "closed", "patient": "Shared", "text": "rare illness again"},
        *visits(),
    ]
    federation = load(write_rows(rows), public_clients=["open"], min_records=2, **everywhere(12))
    assert known_words(federation) == {"cough"}
    assert federation.public_text.offsets.tolist() == [0, 0, 1]
    assert ["1 of the public clients' records is left out" in each for each in federation.warnings] == [True]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"record_scope": "federation", "max_clients_per_record": 2}, "needs data.record_column"),
        ({"record_scope": "federation", "record_column": "a"}, "needs data.max_clients_per_record"),
        ({"record_scope": "client", "max_clients_per_record": 2}, "is for data.record_scope"),
        ({"record_column": "a", "each_row_is_a_record": True}, "give one"),
    ],
)
def test_an_unclear_unit_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        fedmeta.load_scenario({"data": data})


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("column", ["subject_id", "Patient", "MRN", "Person ID", "PatientID", "USUBJID", "pat_no"])
@pytest.mark.slow
def test_a_person_column_that_repeats_must_be_named_or_declared(tmp_path, known, column, suffix):
    table = pl.DataFrame({"client": "a", column: [None, 7, None, 8, 7], "text": "p1"})
    getattr(table, f"write_{suffix}")(path := tmp_path / f"notes.{suffix}")
    data = {"source": str(path), "hold_out_clients": False, **known}
    with pytest.raises(InputError, match=f"""2 rows .* '7' .* data.record_column = "{column}".*each_row_is_a_record"""):
        load(**data)
    declared = load(**data, each_row_is_a_record=True)
    assert (declared.size("a"), declared.warnings) == (5, ())
    assert declared.fingerprint == load(**data, protected=False).fingerprint


@pytest.mark.usefixtures("any_size")
def test_a_person_with_one_row_at_each_client_must_be_named_too(write_rows, known):
    source = write_rows({"client": f"c{index}", "record": 0, "mrn": "p0", "text": "p0"} for index in range(108))
    with pytest.raises(InputError, match=r"^[^\n]*'p0' at 108 clients\. Set data\.record_column = \"mrn\"[^\n]*$"):
        load(source, **known)
    assert load(source, each_row_is_a_record=True, **known).record_unit == "one row"


def test_a_person_key_that_only_later_rows_have_is_seen(write_rows, known):
    rows = [{"client": "a", "text": "p1"}, *({"client": "a", "text": "p1", "patient": {"id": 1}} for _ in range(2))]
    with pytest.raises(InputError, match="2 rows"):
        load(write_rows(rows), hold_out_clients=False, **known)


def test_other_columns_and_empty_values_are_no_objection(tmp_path, known):
    columns = {"subject": "Re: hi", "patient_age": 40, "note_id": 1, "mrn": " ", "person": [[1], [2]], "ssn": None}
    pl.DataFrame({"client": "a", "text": "p1", **columns}).write_parquet(tmp_path / "a.parquet")
    assert load(str(tmp_path / "a.parquet"), hold_out_clients=False, **known).size("a") == 2


def test_a_site_cannot_declare_one_row_a_person_against_its_file(tmp_path):
    path, warnings = tmp_path / "notes.csv", []
    path.write_text("subject_id,text\nA1,p1\nA2,p2\n")
    assert (len(read_records(path, Layout(), VOCABULARY, 2, warn=warnings.append)), warnings) == (2, [])
    path.write_text("subject_id,text\nA1,p1\nA2,p2\na1,p3\n")
    with pytest.raises(
        InputError, match=r'one_row_per_person = true, but 2 rows .* data\.record_column = "subject_id"'
    ):
        read_records(path, Layout(), VOCABULARY, 2, warn=warnings.append)
    assert len(read_records(path, Layout(record="subject_id"), VOCABULARY, 2, warn=warnings.append)) == 2
    assert len(read_records(path, Layout(), VOCABULARY, 2)) == 3  # public text
