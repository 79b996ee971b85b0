import hashlib

import pytest

import fedmeta
from fedmeta.data.settings import DataSettings
from fedmeta.errors import InputError
from fedmeta.runs.tasks import federation_of
from fedmeta.studies.sweeping.public import public_federation
from tests.data.test_loading import ROWS, known_words, load

AGREED = ["3", "14", "15", "92"]


def test_the_listed_clients_are_public_and_in_no_other_group(write_rows):
    source = write_rows(ROWS)
    federation = load(source, public_clients=AGREED)
    assert list(federation.public) == sorted(AGREED, key=lambda each: hashlib.sha256(each.encode()).digest())
    assert known_words(federation) == {"hello", *(f"secret{client}" for client in AGREED)}
    assert len(federation.public_text) == 40
    without = load(source, protected=False)
    for group in ("training", "validation", "test"):
        assert list(getattr(federation, group)) == [each for each in getattr(without, group) if each not in AGREED]
    free = public_federation(federation, hold_out_clients=True)
    assert sorted(free.training + free.validation) == sorted(AGREED)
    assert load(source, public_clients=[92, 3, 15, 14, 3]).fingerprint == federation.fingerprint
    assert known_words(load(source, public_clients=["3"])) == {"hello", "secret3"}


@pytest.mark.parametrize(
    "content",
    [
        "3\n14\n15\n92",
        "\ufeff3\r\n 14 \r\n\r\n15\t\r\n92\xa0\r\n3\r\n",
        'Client\r"3"\r"14"\r"15"\r"92"\r',
        "id;\n3;\n;\n14;\n15;\n92;\n",
        "# Agreed in March\n3,,\n14,,\n#7\n15,,\n92,,\n",
    ],
)
def test_a_list_saved_another_way_is_the_same(tmp_path, write_rows, content):
    (tmp_path / "agreed.txt").write_bytes(content.encode())
    assert sorted(load(write_rows(ROWS), public_clients=str(tmp_path / "agreed.txt")).public) == sorted(AGREED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, r"data\.public_clients: cannot read"),
        (b"\n", "lists no client"),
        (b"client\n", "lists no client"),
        (b"3\n300\n400\n", "lists '300', which is no client of data.source, nor are 1 more"),
        (b"3,yes\n14,no\n", "lists entry 1, .* one id on each line"),
        (b"003\n", "the source has '3'"),
        (b"ANN\n", "the source has 'ann'"),
        (b"id\n3\n", "may be a heading or the client of that name"),
        ("3\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_list_that_leaves_a_doubt_is_refused(tmp_path, write_rows, content, cause):
    if content is not None:
        (tmp_path / "agreed.txt").write_bytes(content)
    source = write_rows(ROWS + [{"client": client, "text": "hi"} for client in ("ann", "id")])
    with pytest.raises(InputError, match=cause):
        load(source, public_clients=str(tmp_path / "agreed.txt"))


def test_a_listed_client_below_the_least_size_is_public_but_not_typical(write_rows):
    source = write_rows(ROWS + [{"client": client, "text": "agreed"} for client in ("few", "fewer", "unlisted")])
    data = {"source": source, "public_clients": ["few", "fewer", "3"]}
    described = fedmeta.describe_data({"data": data})
    assert (described.groups["public"].clients, described.left_off, described.suggested_nominal_records) == (3, 1, 10)
    assert "agreed" in known_words(load(**data))


def test_merging_ids_makes_no_unlisted_spelling_public(write_rows):
    source = write_rows(ROWS + [{"client": client, "text": f"from {client.isupper()}"} for client in ("ab", "AB")])
    with pytest.raises(InputError, match="lists 'ab' and not 'AB'"):
        load(source, public_clients=["ab"], merge_alike_clients=True)
    assert load(source, public_clients=["ab", "AB"], merge_alike_clients=True).public == ("ab",)


@pytest.mark.parametrize(("source", "noun"), [("phones", "phone"), ("quadratic", "client")])
def test_the_list_is_beside_its_scenario_and_an_edit_is_seen(tmp_path, source, noun):
    (tmp_path / "a.toml").write_text(f'data = {{ source = "{source}", clients = 9, public_clients = "agreed.txt" }}')
    for client in (f"{noun}-1", f"{noun}-2"):
        (tmp_path / "agreed.txt").write_text(client)
        assert federation_of(fedmeta.load_scenario(tmp_path / "a.toml")).public == (client,)


@pytest.mark.parametrize(
    "settings",
    [{"public_clients": []}, {"public_clients": [1.5]}, {"public_clients": ["a"], "public_fraction": 0.1}],
)
def test_an_unusable_setting_is_named(settings):
    with pytest.raises(ValueError, match=r"data\.public_clients"):
        DataSettings(**settings)
