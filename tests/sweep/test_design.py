import pytest

import fedmeta
from fedmeta.studies.sweeping.design import Design
from fedmeta.studies.sweeping.paths import load_sweep_scenario
from tests.support import tiny
from tests.sweep.sweeps import EPSILON, OPTIMIZER, QUADRATIC, RATE, sweep_tiny


def rates_of(design, contender, epsilon):
    settings = (trial.setting for trial in design.trials)
    return [each.rate for each in settings if (each.contender, each.epsilon) == (contender, epsilon)]


def test_protocol_b_scales_only_the_rates_of_sgd_with_epsilon():
    table = {"protocol": "B", "grid": {EPSILON: [1, 2, 8]}, "rates": {"sgd": [1, 4], "signsgd": [0.1, 0.4]}}
    design = Design(tiny({"sweep": table}))
    assert [rates_of(design, "sgd", epsilon) for epsilon in (1, 2, 8)] == [[0.5, 2], [1, 4], [4, 16]]
    assert [rates_of(design, "signsgd", epsilon) for epsilon in (1, 2, 8)] == [[0.1, 0.4]] * 3


def test_a_bare_protocol_centres_each_grid_on_a_rate_meant_for_that_optimizer():
    design = Design(tiny({"sweep.protocol": "A", RATE: 50.0}))
    assert [rates_of(design, name, 3)[2] for name in ("sgd", "signsgd", "adam")] == [50, 0.01, 0.01]
    assert [trial.awaits_tuning for trial in design.trials] == [False] * 15 + [True] * 6


def test_nested_keys_are_dotted_keys_and_a_noise_level_replaces_the_other():
    design = Design(tiny({f"sweep.grid.{EPSILON}": [2], "sweep.grid.client.steps": [1, 3]}))
    scenarios = [design.scenario_of(trial) for trial in design.trials]
    assert [(each.client.steps, each.privacy.task_global.epsilon) for each in scenarios] == [(1, 2), (3, 2)]
    design = Design(fedmeta.load_scenario({"sweep": {"grid": {"privacy.task_global.noise_multiplier": [3]}}}))
    assert design.scenario_of(design.trials[0]).privacy.task_global.epsilon is None


@pytest.mark.parametrize(
    ("table", "changes", "cause"),
    [
        (None, {}, r"no \[sweep\] table"),
        ({"grid": {"evaluation.group": ["test"]}}, {}, "cannot change evaluation.group"),
        ({"grid": {"evaluation": [{"group": "test"}]}}, {}, "cannot change evaluation.group"),
        ({"grid": {"data.test_fraction": [0.1, 0.2]}}, {}, "test data would score another"),
        ({"grid": {"data.record_column": ["a", "b"]}}, {}, "record units"),
        ({"grid": {"seed": [1, 2]}}, {}, "sweep.seeds"),
        ({"grid": {"client.steps": 3}}, {}, "must be a list"),
        ({"grid": {"client.steps": [3, 3]}}, {}, "twice"),
        ({"grid": {EPSILON: [1, "2"]}}, {}, "number above 0"),
        ({"grid": {"client.step": [1]}}, {}, "did you mean client.steps"),
        ({"grid": {"client.steps": [1, 0]}}, {}, "trial with client.steps = 0.*at least 1"),
        ({"grid": {"data.min_records": [1, 99]}}, {}, "trial with data.min_records = 99"),
        ({"grid": {"client.steps": list(range(1, 51)), RATE: list(range(1, 51))}}, {}, "more than 2,000 trials"),
        ({"seeds": []}, {}, "one value or more"),
        ({"seeds": [0], "repeats": 2}, {}, "for secret noise"),
        ({"rates": {"sgd": [1]}}, {}, "need sweep.protocol"),
        ({"protocol": "A", "grid": {OPTIMIZER: ["sgd"]}, "rates": {"sdg": [1]}}, {}, "'sdg'"),
        ({"protocol": "B"}, {"privacy.protect": []}, "privacy.protect is empty"),
        ({"protocol": "B", "grid": {"privacy.local.epsilon": [1]}}, {}, "leaves that mechanism off"),
        ({"metric": "accuracy.meta"}, {}, "is for text"),
        ({"clients": "public"}, {}, "data.public_clients"),
        ({}, {"data.validation_fraction": 0.0}, "validation clients, and there are none"),
        ({}, {"evaluation.clients": 0}, "needs scores"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, table, changes, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        sweep_tiny(tmp_path / "out", table, QUADRATIC | changes)
    assert not (tmp_path / "out").exists()


def test_a_path_in_the_grid_is_relative_to_its_file_or_else_to_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path)
    grid = '"data.source" = ["a.jsonl", "phones"]\ndata.public = ["p.jsonl"]\n"client.optimizer" = ["adam"]'
    (tmp_path / "study/s.toml").write_text(f"[sweep.grid]\n{grid}")
    assert load_sweep_scenario("study/s.toml", {"sweep.grid.data.public": ["q.jsonl"]}).sweep.grid == {
        "data.source": (str(tmp_path / "study/a.jsonl"), "phones"),
        "data.public": (str(tmp_path / "q.jsonl"),),
        "client.optimizer": ("adam",),
    }
