import json
import shutil
import stat
from itertools import pairwise

import dp_accounting
import numpy as np
import pytest
import safetensors.torch

import fedmeta
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.privacy import correlated
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.protocol.bundles import unbundle
from fedmeta.protocol.internals import begin_simulated_run, simulated_context
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.simulation.grid import SimulationGrid
from tests.commands import run_command
from tests.correlated.scenarios import CORRELATED, dense, rounds_by_client
from tests.deploy.hospital import Hospital
from tests.runs.outcomes import outcome
from tests.support import WIDE, budget, chatter, own_file, run_tiny, tiny
from tests.sweep.sweeps import TEXT, sweep_tiny

pytestmark = pytest.mark.slow

SECRET = CORRELATED | {"seed": None}


class Crash(fedmeta.Observer):
    def __init__(self, round_):
        self.round = round_

    def finished_round(self, report):
        if report.round == self.round:
            raise KeyboardInterrupt


@pytest.fixture
def crash(tmp_path, monkeypatch):
    """Round 4 is released and lost. The checkpoint is of round 3."""

    def run(settings):
        monkeypatch.setattr("fedmeta.server.checkpoint._WORK_PER_SAVE", 0)
        with pytest.raises(KeyboardInterrupt):
            run_tiny(tmp_path / "run", settings, observer=Crash(4))
        return tmp_path / "run"

    return run


def epsilon_of(event, delta, rounds=None):
    """From the matrix and the turns alone, as an outsider would."""
    told = event["correlation"]
    turns, matrix = told["turns"], dense(rounds or told["turns"]["rounds"], **told["matrix"])
    worst = matrix[:, :: turns["min_separation"]][:, : turns["max_participations"]].sum(1)
    return dp_accounting.get_epsilon_gaussian(told["deviation"] / np.linalg.norm(worst), delta)


@pytest.mark.parametrize("changes", [{}, {"availability": {"online": 0.7, "dropout": 0.2}, "server.quorum": 4}])
def test_an_outsider_recomputes_epsilon_and_the_run_keeps_to_the_stated_turns(tmp_path, changes):
    settings = SECRET | budget("global", 2.0) | changes
    result = run_tiny(tmp_path, settings)
    stated = json.loads((tmp_path / "privacy.json").read_text())["global"]
    (event,) = stated["events"]
    assert 1.99 < stated["epsilon"] <= 2
    assert stated["epsilon"] == pytest.approx(epsilon_of(event, 1e-5), rel=1e-6)
    assert stated["epsilon"] == pytest.approx(dp_accounting.get_epsilon_gaussian(event["noise_multiplier"], 1e-5))
    spent = [entry["epsilon"]["global"] for entry in result.history]
    assert spent == pytest.approx([epsilon_of(event, 1e-5, rounds) for rounds in range(1, 9)], rel=1e-6)
    turns = event["correlation"]["turns"]
    for rounds in rounds_by_client(entry["cohort"] for entry in result.history).values():
        assert len(rounds) <= turns["max_participations"]
        assert all(later - earlier >= turns["min_separation"] for earlier, later in pairwise(rounds))
    assert result.guarantees == fedmeta.plan(tiny(settings)).guarantees
    assert "The global noise is correlated" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "secret").exists()


def test_the_model_of_a_resumed_run_holds_the_stated_noise_and_none_of_it_twice(tmp_path, monkeypatch, crash):
    moves, release = {}, correlated.Buffers.release

    def watched(buffers, round_, total, stream):
        release(buffers, round_, total, stream)
        assert round_ not in moves
        moves[round_] = total.numpy().copy()

    monkeypatch.setattr(correlated.Buffers, "release", watched)
    folder = crash(SECRET | WIDE | {"client.learning_rate": 1e-9})
    assert [entry["round"] for entry in fedmeta.run(out=folder, resume=True).history] == [1, 2, 3, 5, 6, 7, 8]
    # The lost round follows the first three, and the later ones never hear of it.
    matrix = dense(8)
    matrix[4:, 3] = 0
    fresh = matrix @ np.stack(list(moves.values())) * 6 / (1.5 * 0.3)
    assert np.cov(fresh) == pytest.approx(np.eye(8), abs=0.04)


def test_the_state_lies_apart_is_private_and_is_deleted_at_the_end(crash):
    folder = crash(SECRET)
    (state,) = (folder / "secret").iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (state.parent, state)] == [0o700, 0o600]
    assert set(safetensors.torch.load_file(folder / "checkpoint.safetensors")) == {"weights"}
    state.with_name(f"noise-{'0' * 32}.safetensors.partial").write_bytes(b"left by a power cut")
    fedmeta.run(out=folder, resume=True)
    assert not state.parent.exists()
    assert fedmeta.run(out=folder, resume=True).metrics["rounds"] == 7


def test_a_seeded_run_resumes_bit_for_bit(tmp_path, crash):
    settings = CORRELATED | {"availability.online": 0.7}
    whole = outcome(run_tiny(tmp_path / "whole", settings).folder)
    assert outcome(fedmeta.run(out=crash(settings), resume=True).folder) == whole


def test_a_seeded_replay_without_the_state_is_refused(crash):
    shutil.rmtree((folder := crash(CORRELATED)) / "secret")
    with pytest.raises(fedmeta.InputError, match="other sums under the same noise"):
        fedmeta.run(out=folder, resume=True)


def test_a_secret_run_goes_on_without_the_state_and_says_so(crash, caplog):
    shutil.rmtree((folder := crash(SECRET)) / "secret")
    assert fedmeta.run(out=folder, resume=True).metrics["rounds"] == 7
    assert "cancelled no further" in caplog.text


def test_a_damaged_state_and_another_pattern_are_refused(crash):
    folder = crash(SECRET)
    with pytest.raises(fedmeta.InputError, match="min_separation"):
        fedmeta.run(out=folder, resume=True, overrides={"privacy.global.min_separation": 1})
    (state,) = (folder / "secret").iterdir()
    state.write_bytes(state.read_bytes()[:100])
    with pytest.raises(fedmeta.InputError, match=r"cannot resume.*secret"):
        fedmeta.run(out=folder, resume=True)


@pytest.mark.parametrize("clash", ["privacy.global.adaptive", "privacy.secure_aggregation"])
def test_what_it_cannot_combine_with_is_refused_by_name(clash):
    with pytest.raises(fedmeta.InputError, match=f"correlated.*{clash}"):
        tiny(CORRELATED | {clash: {}})


def test_comparisons_sweeps_and_the_total_on_the_data_add_its_epsilon(tmp_path):
    settings = SECRET | TEXT | budget("global", 2.0) | own_file(tmp_path / "chat.jsonl", chatter(40))
    arms = fedmeta.compare(tiny(settings), out=tmp_path / "arms", arms=["global"]).arms
    assert arms["global"].guarantees.global_.events[0].correlation
    grid = {"grid": {"privacy.global.noise": ["independent", "correlated"]}}
    sweep_tiny(tmp_path / "sweep", grid, settings)
    assert fedmeta.spent(tiny(settings)).total.global_.epsilon == pytest.approx(3 * 2.0, rel=0.01)
    assert not list(tmp_path.rglob("secret"))


def test_the_other_arms_of_a_comparison_ignore_it(tmp_path):
    settings = CORRELATED | {"client.steps": 1, "server.rounds": 2}
    arms = fedmeta.compare(tiny(settings), out=tmp_path, arms=["local", "shared"]).arms
    assert "correlation" not in "".join(each.guarantees.to_json() for each in arms.values())


class Sites(SimulationGrid):
    def __init__(self, hospitals):
        super().__init__(pool=None, clients=list(hospitals), client_of=None)
        self.apps = {node: hospitals[name].app for name, node in self.nodes.items()}

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            reply = self.apps[message.metadata.dst_node_id](message, simulated_context(message.metadata.dst_node_id))
            unbundle(reply.content)
            yield reply


def test_a_deployed_study_has_the_noise_of_the_simulation_and_resumes(tmp_path):
    begin_simulated_run()
    settings = SECRET | budget("global", 2.0) | {"server.cohort": 2, "server.rounds": 4}
    study, names = DeployedStudy("turns", tiny(settings), None), ["east", "north", "south", "west"]
    policy = {"budget": {}, "trust_coordinator": True}
    grid, reports = Sites({name: Hospital(tmp_path / name, study, policy) for name in names}), []
    preparation, folder = study.prepare(dict.fromkeys(names, 8)), RunFolder(tmp_path / "run")
    assert preparation.plan == study.plan
    with open_run(preparation, folder) as opened:
        reports.append(next(opened.coordinator.rounds(grid, grid.nodes)))
        opened.coordinator.save()
    with open_run(preparation, folder, resume=True) as opened:
        reports += opened.coordinator.rounds(grid, grid.nodes)
    assert [(each.cohort, each.updates) for each in reports] == [(names[:2], 2), (names[2:], 2)] * 2
    (event,) = json.loads(folder.privacy.read_text())["global"]["events"]
    assert reports[-1].spend.global_ == pytest.approx(epsilon_of(event, 1e-5)) == pytest.approx(2, rel=0.01)
    assert not (folder.path / "secret").exists()


@pytest.mark.parametrize(
    ("clients", "cohort", "rounds", "epsilon", "best"),
    [
        (400, 10, 160, 8.0, "correlated"),
        (400, 1, 30, 0.1, "independent_sampled"),
        (8, 8, 30, 8.0, "independent_in_turns"),
    ],
)
def test_plan_says_which_noise_suits(clients, cohort, rounds, epsilon, best):
    sizes = {"data.clients": clients, "server.cohort": cohort, "server.rounds": rounds}
    settings = CORRELATED | budget("global", epsilon) | sizes | {"client.max_participations": rounds}
    found = [fedmeta.plan(tiny(settings | {"privacy.global.noise": noise})) for noise in ("correlated", "independent")]
    figures = [{each.kind: each.noise_over_signal for each in plan.noise_choices} for plan in found]
    assert figures[0] == pytest.approx(figures[1])
    assert figures[0][best] == pytest.approx(min(figures[0].values()), rel=1e-3)
    for plan, kind in zip(found, ("correlated", "independent_sampled"), strict=True):
        assert [each.kind for each in plan.noise_choices if each.is_planned] == [kind]
        assert plan.noise[0].noise_over_signal == pytest.approx(figures[0][kind])


def test_the_plan_command_prints_its_advice(tmp_path):
    keys = ['privacy.protect=["global"]', "data.clients=300", "data.vocabulary=60", "server.rounds=25"]
    printed = run_command(tmp_path, "plan", *(part for key in keys for part in ("--set", key)))
    assert "This scenario suits correlated noise" in " ".join(printed.out.split())


def halve_the_noise(monkeypatch):
    add = correlated.add_gaussian
    monkeypatch.setattr(
        correlated, "add_gaussian", lambda values, deviation, stream: add(values, deviation / 2, stream)
    )


def repeat_the_noise(monkeypatch):
    stream = SeededKeys.stream
    monkeypatch.setattr(SeededKeys, "stream", lambda keys, *labels: stream(keys, *labels[-1:]))


@pytest.mark.parametrize("fault", [None, halve_the_noise, repeat_the_noise])
def test_the_audit_comes_close_to_the_claim_and_finds_planted_faults(monkeypatch, fault):
    if fault:
        fault(monkeypatch)
    found = fedmeta.audit(tiny(CORRELATED | budget("global", 8.0)), trials=200).mechanisms["global"]
    assert found.passed == (fault is None)
    assert found.lower_bound > 0.55 * 8


@pytest.mark.slow
def test_an_interrupted_comparison_leaves_no_secret_behind(tmp_path):
    class Stop(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == 2:
                assert list(tmp_path.rglob("noise-*"))
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedmeta.compare(tiny(CORRELATED), arms=["global"], out=tmp_path, observer=Stop())
    assert not list(tmp_path.rglob("noise-*"))
