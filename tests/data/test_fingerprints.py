"""A run resumes only on data with its stored fingerprint. These are the ones that the first release gave."""

import pytest

from fedmeta import load_scenario
from fedmeta.runs.tasks import federation_of

_ROWS = [f"User {row % 20},P{row // 40},P{row // 2}-{row % 20},{-row},word{row % 7} and {row}\n" for row in range(240)]
_HEADER = "client,patient,visit,sent,text\n"
FILES = {
    "notes.csv": _HEADER + "".join(_ROWS),
    "shards/part-1.csv": _HEADER + "".join(_ROWS[:100]),
    "shards/later/part-2.csv": _HEADER + "".join(_ROWS[100:]),
    "public/a.txt": "and word1 word2, in a leaflet that is long enough to be taken for a copy\n",
    "public/b.txt": "and word1 word2, in a leaflet that is long enough to be taken for a copy\n",
    **{f"texts/{client}.txt": f"hello {client}\nagain\n" for client in "abcdefgh"},
}
CASES = {
    "rows": ({"source": "notes.csv", "public_fraction": 0.3}, {"each_row_is_a_record": True}),
    "numbered": ({"source": "notes.csv", "record_column": "patient", "public": "public"}, {"record_scope": "client"}),
    "unique": ({"source": "shards", "record_column": "visit", "time_column": "sent", "public_fraction": 0.3}, {}),
    "within the bound": (
        {"source": "notes.csv", "record_column": "visit", "public": "public/a.txt"},
        {"record_scope": "federation", "max_clients_per_record": 1},
    ),
    "texts": ({"source": "texts", "public": "public"}, {}),
    "generated": ({"source": "hospitals", "clients": 20, "records": 3, "public_fraction": 0.3}, {}),
    "convex": ({"source": "quadratic", "clients": 20}, {}),
}
"""The settings of that release, and the keys that they need now."""
RELEASED = {
    "rows": "6ccce7370875b49de7314edd7dc28ea4a2cf9ef012a630d560fda0e2bb750f93",
    "numbered": "bce3f68c1b64fb55f19354414ef06d97681c1ef11d8dce8f3863c9301bc476a8",
    "unique": "46bd753aef6bb2cee2c3552bd28d0e2901b09b141100aca5455a3a7e9a82e2ce",
    "within the bound": "2f5c60b46f20a0ce0e59f09936834ea322561f3fd31626ce6ab734165bda0a14",
    "texts": "a690f4a029792b211778cc3ce7af9f9f0311b5c1c1248459a3806bfa2d179837",
    "generated": "40aacd6c9ac1869e5f3df5b1fe276899275ba61529a8a98a25a0fbb6ddc25a35",
    "convex": "355c95bd0ddcbda687d3b34ab40b7a4b271d7b8287b400220640e49fd1aa24bd",
}


def fingerprint(folder, settings, *, protected=True):
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    return federation_of(load_scenario({"data": {"min_records": 0, **settings}}), protected=protected).fingerprint


@pytest.mark.parametrize("name", CASES)
def test_data_that_is_read_as_before_has_its_released_fingerprint(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    released, added = CASES[name]
    assert fingerprint(tmp_path, released | added) == RELEASED[name]
    assert fingerprint(tmp_path, released, protected=False) == RELEASED[name]


def test_data_that_is_read_otherwise_has_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bounds = ({"record_scope": "federation", "max_clients_per_record": most} for most in (1, 2))
    others = [fingerprint(tmp_path, CASES["numbered"][0] | bound) for bound in bounds]
    assert len({RELEASED["numbered"], *others}) == 3
