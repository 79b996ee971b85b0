"""When a site answers. The clock moves only as each test says, so none of this depends on the machine's speed."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import MessageType

from fedmeta.deploy.site.spending import spending
from fedmeta.kernels import compiled
from fedmeta.protocol.internals import FIRST_NODE_ID, simulated_context
from fedmeta.training.gradients import direct
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.trainer import Trainer
from tests.deploy.hospital import LOCAL

LONG = {"training.steps": 10, "training.max_participations": 9}


@pytest.fixture
def work(clock, monkeypatch):
    """Each step takes a second. On a site's own records, `extra` is added and `error` raised."""
    work, update = SimpleNamespace(extra=0.0, error=None, seen=[]), Trainer.update

    def timed(trainer, start, records, calibration, *further, **named):
        are_own = len(np.unique(records.windows)) > 1
        work.seen.append((len(records), calibration.steps, calibration.capacity, are_own))
        clock.now += calibration.steps + (work.extra if are_own else 0)
        if work.error and are_own:
            raise work.error
        return update(trainer, start, records, calibration, *further, **named)

    monkeypatch.setattr(Trainer, "update", timed)
    return work


@pytest.fixture
def timed(clock):
    def ask(asking, *arguments, **options):
        started, reply = clock.now, asking(*arguments, **options)
        assert reply.metadata.created_at >= clock.woke - 1e-6
        return pytest.approx(clock.now - started), reply.has_content()

    return ask


@pytest.mark.parametrize("changes", [{}, {"task_global": None, "local": LOCAL}], ids=["task-global", "local"])
@pytest.mark.parametrize("patients", [3, 300])
def test_by_default_the_slot_comes_from_a_rehearsal_of_full_steps(hospital, work, timed, changes, patients):
    site = hospital(patients=patients)
    assert timed(site.ask, LONG | changes, kind=MessageType.QUERY) == (4 + 1, True)
    # Twice the ten steps' time, up to the next power of two.
    assert timed(site.ask, LONG | changes) == (32, True)
    (capacity,) = {each[2] for each in work.seen}
    assert [each[:2] for each in work.seen] == [(capacity, 1), (capacity, 3), (patients - 2, 10)]
    assert capacity >= 8


@pytest.mark.parametrize(("steps", "whitens"), [(1, True), (2, False)])
def test_the_rehearsal_whitens_wherever_a_round_could(hospital, monkeypatch, steps, whitens):
    whitenings, whiten = [], DirectSum.whiten
    monkeypatch.setattr(DirectSum, "whiten", lambda self, given: (whitenings.append(given), whiten(self, given)))
    assert hospital().trains({"training.steps": steps}, kind=MessageType.QUERY)
    assert [each is not None for each in whitenings] == [whitens] * 2


@pytest.mark.parametrize(("precision", "kernels"), [("auto", compiled.Halved), ("float32", compiled.Compiled)])
def test_the_rehearsal_multiplies_in_the_precision_of_the_rounds(hospital, monkeypatch, precision, kernels):
    used, layers = set(), DirectSum._layers
    monkeypatch.setattr(compiled, "IS_QUICK", True)
    monkeypatch.setattr(direct, "_LEAST_WEIGHTS_TO_ROUND", 0)
    monkeypatch.setattr(direct, "add_clipped_records", lambda *_: used.add(compiled.Halved))
    monkeypatch.setattr(DirectSum, "_layers", lambda *given: used.add(type(given[2])) or layers(*given))
    site = hospital()
    for kind in (MessageType.QUERY, MessageType.TRAIN):
        assert site.trains({"task.model.precision": precision}, kind=kind)
        assert used == {kernels}
        used.clear()


def test_an_error_leaves_when_an_update_would_and_an_overrun_at_a_doubling(hospital, work, timed, caplog):
    site = hospital()
    assert site.trains(LONG, kind=MessageType.QUERY)
    for round_, work.extra, work.error, expected in (
        (1, 21, None, (32, True)),
        (2, -9, ValueError(), (32, False)),
        (2, 0, None, (32, False)),
        (3, 23, None, (64, True)),
        (4, 60, ValueError(), (128, False)),
        (5, 0, None, (32, True)),
    ):
        assert timed(site.ask, LONG, round_) == expected
    assert caplog.text.count("missed its slot of 32 s") == 2


def test_a_restart_rehearses_again_before_the_slot_begins(hospital, work, timed):
    site = hospital()
    assert site.trains(LONG)
    site.restart()
    assert timed(site.ask, LONG, 2) == (4 + 32, True)


def test_reply_seconds_fixes_every_reply_and_the_work_stays_fixed(hospital, work, timed):
    site = hospital({"reply_seconds": 1000.0})
    assert timed(site.ask, kind=MessageType.QUERY) == (1000, True)
    assert timed(site.ask, {"task_global": None}) == (1000, False)
    assert timed(site.ask) == (1000, True)
    work.extra = 1000
    assert timed(site.ask, round_=2) == (2000, True)
    assert timed(site.ask, kind=MessageType.EVALUATE) == (1000, True)
    assert all(capacity for *_, capacity in work.seen)


def test_a_study_that_protects_nothing_at_the_site_does_no_extra_work(hospital, work):
    assert hospital({"budget": {}, "trust_coordinator": True}).trains({"task_global": None})
    assert work.seen == [(8, 1, None, True)]


@pytest.mark.parametrize("policy", [{}, {"reply_seconds": 32.0}])
def test_a_slot_that_the_message_would_not_outlive_is_refused_before_anything_is_spent(hospital, work, caplog, policy):
    site = hospital(policy)
    for kind in (MessageType.QUERY, MessageType.TRAIN):
        assert not site.trains(LONG, kind=kind, ttl=36)
    assert caplog.text.count("takes 32 s here") == 2
    assert spending(site.path) == []

    assert site.trains(LONG, kind=MessageType.QUERY, ttl=600)
    stale = site.request(LONG, ttl=600)
    stale.metadata.created_at = time.time() - 570
    assert site.app(stale, simulated_context(FIRST_NODE_ID)).has_error()
    assert [each.used for each in spending(site.path)] == [0]
    assert not any(are_own for *_, are_own in work.seen)


def test_on_a_stock_node_the_loader_runs_inside_the_slot_and_only_where_budget_is_spent(hospital, work, clock, timed):
    site, loads = hospital({"data.nominal_records": 14_000}), []

    def load(context):
        clock.now += seconds
        loads.append(seconds)
        return ["a b"] * 5

    # Each message has a new process, which rehearses for 4 s. Loading is allowed 15 s.
    for seconds, options, expected in (
        (14, {"kind": MessageType.QUERY}, (4 + 16, True)),
        (2, {"kind": MessageType.QUERY}, (4 + 16, True)),
        (3, {"round_": 1}, (4 + 64, True)),
        (4, {"round_": 1}, (4 + 64, False)),
        (15, {"round_": 2}, (4 + 64, True)),
    ):
        assert timed(site.ask_a_stock_node, load, LONG, **options) == expected, seconds
    assert loads == [14, 3, 15]
