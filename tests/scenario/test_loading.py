from pathlib import Path

import pytest

from fedmeta.errors import InputError
from fedmeta.scenario.loading import load_scenario, parse_assignments, scenario_for_arm
from tests.support import tiny


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ({"server.cohorts": 3}, "server.cohorts is not a scenario key; did you mean server.cohort?"),
        ({"client.cohort": 3}, "client.cohort is not a scenario key; did you mean server.cohort?"),
        ({"server.zzz": 3}, "server.zzz is not a scenario key; the keys there are rounds, cohort"),
        ({"server.cohort": 0}, "server.cohort is 0; it must be at least 1"),
        ({"server.cohort": "3"}, "server.cohort is '3'; it must be a whole number"),
        ({"server": 3}, "server is 3; it must be a table"),
        ({"privacy.global.delta": 1.0}, "privacy.global.delta is 1.0; it must be below 1"),
        ({"client.learning_rate": float("nan")}, "client.learning_rate is nan; it must be a finite number"),
        ({"privacy.protect": "local"}, "privacy.protect is 'local'; it must be a list"),
        ({"privacy.protect": ["locl"]}, "privacy.protect is 'locl'; it must be 'task_global', 'local' or 'global'"),
        ({"privacy.local.epsilon": 1.0}, "privacy.local: epsilon and noise_multiplier each fix the noise"),
        ({"privacy.protect": None}, "[privacy.local] has no effect unless privacy.protect lists it"),
        ({"client.nominal_records": "actual", "privacy.protect": ["local"]}, "local privacy keeps it secret"),
        ({"client.nominal_records": "actual", "privacy.protect": ["global"]}, "global privacy keeps it secret"),
        ({"server.optimizer": "adam", "server.momentum": 0.9}, "server.momentum is for sgd"),
        ({"compare.local.seed": 1}, "[compare.local] cannot change seed"),
        ({"compare.local.privacy.protect": []}, "[compare.local] cannot change privacy.protect"),
        ({"compare.local.client.step": 1}, "in [compare.local]: client.step is not a scenario key"),
    ],
)
def test_a_bad_setting_is_refused_with_its_key_and_the_reason(overrides, complaint):
    with pytest.raises(InputError) as refusal:
        tiny(overrides)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("content", [b"[server", b"\xff\xfe"])
def test_a_file_that_is_not_toml_is_refused(tmp_path, content):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.toml is not TOML"):
        load_scenario(tmp_path / "bad.toml")


def test_an_assignment_is_toml_or_else_a_bare_string():
    assignments = ["a.b=1", "c = 1e-3", 'd=["x"]', "e=my file.jsonl", "f=x=y", "g="]
    expected = {"a.b": 1, "c": 0.001, "d": ["x"], "e": "my file.jsonl", "f": "x=y", "g": None}
    assert parse_assignments(assignments) == expected


def test_overrides_change_or_remove_their_key_alone():
    scenario = load_scenario(tiny(), {"server.cohort": 9, "seed": None})
    assert (scenario.server.cohort, scenario.server.rounds, scenario.seed) == (9, 3, None)


def test_paths_are_relative_to_the_file_and_overrides_to_the_working_folder(tmp_path):
    (tmp_path / "scenario.toml").write_text('[data]\nsource = "~rows.jsonl"\ntokenizer = "~/words.json"')
    data = load_scenario(tmp_path / "scenario.toml", {"data.public": "public.jsonl"}).data
    assert Path(data.source) == tmp_path / "~rows.jsonl"
    assert Path(data.tokenizer) == Path.home() / "words.json"
    assert Path(data.public) == Path.cwd() / "public.jsonl"


def test_an_arm_has_one_mechanism_and_its_own_settings():
    scenario = tiny({"compare.local.client.learning_rate": 3.0})
    local, none = scenario_for_arm(scenario, "local"), scenario_for_arm(scenario, "none")
    assert (local.privacy.protect, local.client.learning_rate) == (("local",), 3)
    assert (none.privacy.protect, none.client.learning_rate) == ((), 1)


@pytest.mark.parametrize(("shared", "own"), [("epsilon", "noise_multiplier"), ("noise_multiplier", "epsilon")])
def test_an_arms_noise_level_replaces_the_scenarios(shared, own):
    settings = {"privacy.protect": [], f"privacy.local.{shared}": 1.0, f"compare.local.privacy.local.{own}": 2.0}
    local = scenario_for_arm(load_scenario(None, settings), "local").privacy.local
    assert (getattr(local, shared), getattr(local, own)) == (None, 2)


@pytest.mark.parametrize(("typed", "source"), [("Shakespeare", "shakespeare"), ("PHONES", "phones")])
def test_a_built_in_source_may_be_typed_in_any_case(tmp_path, typed, source):
    (tmp_path / "scenario.toml").write_text(f'[data]\nsource = "{typed}"')
    assert load_scenario(tmp_path / "scenario.toml").data.source == source
    assert Path(load_scenario(None, {"data.source": f"./{typed}"}).data.source) == Path.cwd() / typed
