import json
import re

import pytest

from fedmeta.cli.progress import ProgressBar, TrialLines
from fedmeta.privacy import mechanisms
from tests.report.pages import Page
from tests.support import contents

LOCAL = ("--set", 'privacy.protect=["local"]', "--set", "privacy.local.noise_multiplier=0.6", "--trials", "100")
GRID = ("--set=sweep.grid.client.steps=[1, 2]", "--set=data.validation_fraction=0.2", "--set=evaluation.clients=2")


def test_plan_writes_nothing_and_its_json_is_the_runs_privacy_file(command, tmp_path):
    before = contents(tmp_path)
    words, planned = command("plan", "tiny.toml"), command("plan", "tiny.toml", "--json")
    assert contents(tmp_path) == before
    assert all(text in words.out for text in ("noise multiplier", "1% false alarms", "cannot learn"))
    assert "cannot learn" in planned.err
    assert command("run", "tiny.toml", "--out", "run").status == 0
    assert json.loads(planned.out) == json.loads((tmp_path / "run" / "privacy.json").read_text())


def test_compare_shows_the_arms_the_baselines_and_their_joint_cost(command):
    scored = ("--set", "evaluation.clients=2", "--set", 'evaluation.baselines=["unigram"]')
    outcome = command("compare", "tiny.toml", *scored, "--out", "arms")
    assert outcome.status == 0
    assert all(text in outcome.out for text in ("no privacy", "task-global", "baseline: unigram", "All 4 trials"))
    assert "Together they give no guarantee." in outcome.out
    assert command("compare", "tiny.toml", "--out", "arms").status == 2


@pytest.mark.slow
def test_compare_ends_with_its_pages_verdicts(command, tmp_path):
    scored = ("--set", "evaluation.clients=3", "--set", 'evaluation.baselines=["public_only"]')
    arms = ("--arm", "task-global", "--arm", "local", "--set", "compare.local.evaluation.steps=30")
    out = command("compare", "tiny.toml", *scored, *arms, "--out", "arms").out
    page = Page(tmp_path / "arms")
    verdicts = re.findall(r"at [\w-]+ epsilon [\d.]+, the private model .*? points", out.replace("+-", "±"))
    assert len(verdicts) == 2
    assert all(each in page.text for each in verdicts)
    assert f"baseline: public_only {' '.join(page.cells('baseline: public_only')[:3])}" in out


def test_a_warning_that_the_arms_share_is_given_once(command, tmp_path):
    rows = (f"c{index // 6},{index},red green blue\n" for index in range(120))
    (tmp_path / "notes.csv").write_text("client,record,text\n" + "".join(rows))
    own = ("data.source=notes.csv", "data.clients=", "data.records=", "data.public_fraction=0.2")
    out = command("compare", "tiny.toml", *(f"--set={each}" for each in own), "--out", "arms").out
    page = Page(tmp_path / "arms").text
    assert out.count("data.record_column is not set") == page.count("data.record_column is not set") == 1
    assert ": The data has a column" not in page


def test_sweep_does_not_call_a_lead_a_win_that_could_be_chance(command):
    out = command("sweep", "tiny.toml", *GRID).out
    assert "could be chance" in out
    assert "standard error" not in out
    assert not re.search(r"\b(wins|rate)\b", out.partition("on validation data")[2].partition("Warning")[0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--out", "my run"], "To go on: fedmeta run --resume 'my run'"),
        (["compare", "--out", "arms"], "To finish this arm alone: fedmeta run --resume arms/none"),
        (["sweep", *GRID, "--out", "grid"], "To go on: fedmeta sweep --resume grid"),
        (["sweep", *GRID], "the sweep's folder under runs/"),
    ],
)
def test_ctrl_c_says_how_to_go_on(command, monkeypatch, arguments, words):
    def interrupt(_, event):
        if not isinstance(event, str) or event.startswith("trial"):
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBar, "finished_round", interrupt)
    monkeypatch.setattr(TrialLines, "working", interrupt)
    outcome = command(*arguments, "tiny.toml")
    assert (outcome.status, words in outcome.out) == (130, True)


@pytest.mark.slow
def test_audit_exits_with_1_only_when_the_bound_is_above_the_claim(command, monkeypatch):
    sound = command("audit", "tiny.toml", *LOCAL)
    assert sound.status == 0
    assert all(text in sound.out for text in ("passed", "model shrunk", "assumes"))
    monkeypatch.setattr(mechanisms, "add_gaussian", lambda *_, **__: None)
    broken = command("audit", "tiny.toml", *LOCAL, "--json")
    assert (broken.status, json.loads(broken.out)["passed"]) == (1, False)


def test_there_is_nothing_to_audit_without_a_claim(command):
    outcome = command("audit", "tiny.toml", "--set", "privacy.protect=[]")
    assert (outcome.status, "nothing to audit" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("study", "advice"),
    [(["sweep", *GRID], "`fedmeta sweep --resume`"), (["compare", "--arm", "local"], "such as study/local")],
)
def test_resuming_a_study_as_a_run_names_the_right_way(command, study, advice):
    command(*study, "tiny.toml", "--out", "study")
    outcome = command("run", "--resume", "study")
    assert (outcome.status, advice in outcome.err) == (2, True)
