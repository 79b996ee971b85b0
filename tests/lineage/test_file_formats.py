"""How a file was saved must not hide earlier spending, nor let one client's data move another's."""

import pytest

import fedmeta
from fedmeta.errors import InputError
from tests.lineage.people import published
from tests.support import chatter, own_file, run_tiny, tiny


def saved(path, rows, encoding="utf-8"):
    settings = own_file(path.with_name("public.jsonl"), chatter())
    path.write_text("".join(",".join(row) + "\n" for row in rows), encoding)
    public = {"data.public": settings["data.source"], "data.public_format": {"encoding": "utf-8"}}
    return settings | public | {"data.source": str(path), "data.public_fraction": None, "seed": None}


def rows(prefix=""):
    return [(client, f"{prefix}{client} {line}") for client, lines in chatter(seed=1).items() for line in lines]


@pytest.mark.slow
def test_a_copy_read_in_another_encoding_adds_to_the_total(tmp_path):
    for name, encoding in (("a", "cp1252"), ("b", "cp1251")):
        settings = saved(tmp_path / f"{name}.csv", [("client", "text"), *rows("éàé ")], "cp1252")
        folder = run_tiny(tmp_path / name, settings | {"data.encoding": encoding}).folder
    assert published(folder)["all_runs"]["runs"] == 2


@pytest.mark.slow
def test_a_position_in_another_file_is_another_unit(tmp_path):
    by_position = {"data.header": False, "data.client_column": 1, "data.record_column": 2, "data.text_column": 3}
    visits, patients = (
        saved(tmp_path / f"{name}.csv", [(client, f"r{i // size}", text) for i, (client, text) in enumerate(rows())])
        | by_position
        for name, size in (("visits", 1), ("patients", 3))
    )
    parent = run_tiny(tmp_path / "first", visits).folder
    child = fedmeta.plan(tiny(patients | {"model.weights": str(parent)})).guarantees
    assert "other_unit" in child.reasons
    assert child.record == "all rows that share the value in column 2"
    assert fedmeta.plan(tiny(visits | {"model.weights": str(parent)})).guarantees.publishable


def test_under_local_privacy_no_clients_dates_choose_which_records_of_another_train(tmp_path):
    dated = [("client", "text", "at"), *((*row, f"{1 + i % 13}/02/2024") for i, row in enumerate(rows()))]
    settings = saved(tmp_path / "a.csv", dated) | {"data.time_column": "at", "privacy.protect": ["local"]}
    assert fedmeta.plan(tiny(settings)).guarantees.publishable
    with pytest.raises(InputError, match=r"set data\.time_format"):
        fedmeta.plan(tiny(settings | {"data.max_records": 2}))
    assert fedmeta.plan(tiny(settings | {"data.max_records": 2, "data.time_format": "%d/%m/%Y"})).guarantees.publishable
