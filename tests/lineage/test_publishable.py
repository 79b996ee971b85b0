import json

import pytest

import fedmeta
from fedmeta.scenario.loading import scenario_to_toml
from tests.commands import run_command
from tests.lineage.people import TWO_TRIALS, published
from tests.support import run_tiny, tiny

BY_HASH = {"data.public": None, "data.public_fraction": 0.3}


@pytest.mark.parametrize(
    ("changes", "reasons", "words"),
    [
        ({}, [], "are publishable"),
        ({"seed": 1}, ["seeded"], "anyone can redraw"),
        ({"privacy.protect": []}, ["no_guarantee"], "not private"),
        ({"privacy.task_global.noise_multiplier": 0.0}, ["no_guarantee"], "not private"),
        (BY_HASH, ["public_fraction"], "data.public_clients"),
    ],
)
@pytest.mark.slow
def test_the_file_the_plan_the_terminal_and_the_report_agree(tmp_path, private, changes, reasons, words):
    (tmp_path / "run.toml").write_text(scenario_to_toml(tiny(private | changes)))
    planned = json.loads(run_command(tmp_path, "plan", "run.toml", "--json").out)
    terminal = " ".join(run_command(tmp_path, "run", "run.toml", "--out", "run").out.split())
    stated = published(tmp_path / "run")
    assert stated == planned
    assert (stated["publishable"], stated["reasons"], stated["record"]) == (not reasons, reasons, "one row")
    for text in (terminal, (tmp_path / "run/report.html").read_text()):
        assert words in text
        assert "A record is one row" in text
        assert ("NOT publishable" in text) == bool(reasons) != ("are publishable" in text)


def test_public_clients_are_counted_and_a_built_in_source_may_pick_them_by_hash(tmp_path):
    result = run_tiny(tmp_path, {"seed": None, "data.public_fraction": 0.3})
    count = result.metrics["groups"]["public"]
    assert published(tmp_path)["public_clients"] == count > 1
    assert published(tmp_path)["publishable"]
    assert f"({count} public clients), and the scores from held-out data" in (tmp_path / "report.html").read_text()


def test_a_free_sweep_on_clients_picked_by_hash_is_not_publishable(tmp_path, private):
    sweep = fedmeta.sweep(tiny(private | BY_HASH | {"sweep": TWO_TRIALS | {"clients": "public"}}), out=tmp_path / "out")
    stated = published(sweep.trials[0].folder)
    assert (stated["reasons"], stated["public_clients"]) == (["public_fraction"], sweep.trials[0].summary["clients"])
    assert "NOT publishable" in (sweep.folder / "report.html").read_text()
