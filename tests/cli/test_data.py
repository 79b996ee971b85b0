import json
import statistics

import pytest

import fedmeta
from fedmeta.data.federation.groups import split_roster
from tests.support import tiny

CLIENTS = [f"c{index}" for index in range(40)]
GROUPS = split_roster(CLIENTS, public=0.3, validation=0.05, test=0.1)
SIZES = {client: 10 + index for index, client in enumerate(CLIENTS)}


def save(path, sizes):
    """Each row has three words that all clients use, and one of its client's own."""
    path.write_text("client,text\n" + "".join(f"{client},a b c {client}\n" * size for client, size in sizes.items()))
    return path


def test_the_description_counts_what_the_file_holds(command, tmp_path):
    save(tmp_path / "notes.csv", SIZES | {"small": 9})
    outcome = command("data", "notes.csv", "--set", "data.public_fraction=0.3", "--json")
    described, sizes = json.loads(outcome.out), [SIZES[client] for client in GROUPS.training]
    assert (outcome.status, described["clients"], described["left_off"]) == (0, 40, 1)
    training = described["groups"]["training"]
    assert (training["clients"], training["records"], training["tokens"]) == (len(sizes), sum(sizes), 4 * sum(sizes))
    expected = {"smallest": min(sizes), "median": statistics.median_low(sizes), "largest": max(sizes)}
    assert expected.items() <= training["sizes"].items()
    assert (training["unknown_rate"], described["groups"]["public"]["unknown_rate"]) == (0.25, 0)

    shown = command("data", "notes.csv", "--set", "data.public_fraction=0.3").out
    assert f"training {4 * sum(sizes):,} 25.0%" in shown
    assert f"client.nominal_records = {statistics.median_low(map(SIZES.get, GROUPS.public))} " in shown


def test_the_suggested_size_ignores_private_clients(tmp_path):
    def suggestion(sizes, overrides=(), **data):
        scenario = {"data": {"source": save(tmp_path / "notes.csv", sizes), **data}}
        return fedmeta.describe_data(scenario, overrides=dict(overrides)).suggested_nominal_records

    public = {client: SIZES[client] for client in GROUPS.public}
    median = statistics.median_low(public.values())
    assert suggestion(dict.fromkeys(CLIENTS, 99) | public, public_fraction=0.3) == median
    assert suggestion(SIZES, public_fraction=0.3, max_records=11) == 11
    held_back = {"evaluation.holdout": "records", "evaluation.records": 3}
    assert suggestion(SIZES, held_back, public_fraction=0.3) == median - 2 * 3
    assert suggestion(SIZES, public=save(tmp_path / "public.csv", {"x": 2, "y": 12, "z": 14, "w": 70})) == 14
    for name, content in [("public.txt", "a b\n" * 20), ("plain.csv", "text\n" + "a b\n" * 20)]:
        (tmp_path / name).write_text(content)
        assert suggestion(SIZES, public=tmp_path / name) is None


def test_a_file_with_nothing_public_is_described_without_a_suggestion(command, tmp_path):
    save(tmp_path / "notes.csv", SIZES)
    outcome = command("data", "notes.csv")
    assert outcome.status == 0
    assert "No nominal size is suggested" in outcome.out
    assert "a protected run will be refused" in outcome.out


def test_a_missing_column_is_bad_input(command, tmp_path):
    save(tmp_path / "notes.csv", SIZES)
    outcome = command("data", "notes.csv", "--set", "data.text_column=body")
    assert (outcome.status, outcome.out) == (2, "")
    assert "there is no column 'body'" in outcome.err
    assert "'client', 'text'" in outcome.err


def test_generated_sources_are_described(command):
    assert "24 clients on the roster" in command("data", "tiny.toml").out
    training = fedmeta.describe_data(tiny({"data.clients": 200})).groups["training"]
    assert training.tokens / training.records == pytest.approx(9, rel=0.05)  # 4 to 14 words
    convex = fedmeta.describe_data({"data": {"source": "Quadratic", "clients": 30, "records": 12}})
    assert (convex.clients, convex.vocabulary, convex.suggested_nominal_records) == (30, None, 12)


@pytest.mark.parametrize("doubled", [[], GROUPS.training[:1], CLIENTS])
def test_repeats_are_counted(command, tmp_path, doubled):
    lines = [f"{first} {second}" for first in "abcde" for second in "ab"]
    rows = [f"{client},{line}\n" for client in CLIENTS for line in lines * (1 + (client in doubled))]
    (tmp_path / "notes.csv").write_text("client,text\n" + "".join(rows))
    described = fedmeta.describe_data({"data": {"source": tmp_path / "notes.csv", "public_fraction": 0.3}})
    twice = len(set(doubled) & set(GROUPS.training))
    assert described.groups["training"].repeat_rate == pytest.approx(twice / (twice + len(GROUPS.training)))
    shown = command("data", "notes.csv", "--set", "data.public_fraction=0.3").out
    assert (f"At {len(doubled)} of the clients" in shown) == bool(doubled)
