import json

from fedmeta.privacy import mechanisms
from tests.support import contents

LOCAL = ("--set", 'privacy.protect=["local"]', "--set", "privacy.local.noise_multiplier=0.6", "--trials", "100")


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
    assert command("compare", "tiny.toml", "--out", "arms").status == 2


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
