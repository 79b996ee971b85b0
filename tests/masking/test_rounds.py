"""An honest server gets the sum, and survives what clients send it."""

import numpy as np
import pytest

from fedmeta.masking.collector import RoundLostError
from fedmeta.masking.graph import is_recoverable
from fedmeta.masking.member import Member, ProtocolError
from fedmeta.masking.wire import HEADER_BYTES, Stage
from tests.masking.rounds import COMPLETE, RING, Round

GRAPHS = pytest.mark.parametrize("setting", [COMPLETE, RING], ids=["complete", "ring"])
STAGES = pytest.mark.parametrize("stage", list(Stage)[:4], ids=lambda stage: stage.name)


@GRAPHS
@STAGES
def test_the_sum_is_a_plain_loops_whenever_the_dropouts_leave(setting, stage):
    run = Round(*setting)
    assert (run.graph.ring is None) == (run.draw is None)
    answered = [run.names if other < stage else run.names[run.tolerance.dropouts :] for other in range(1, 5)]
    assert run.total(answered) == run.plain_sum(answered[1])
    assert run.collector.survivors == len(answered[1])


@GRAPHS
def test_an_empty_place_counts_as_a_dropout(setting):
    run = Round(*setting, empty_places=1)
    survivors = run.names[run.tolerance.dropouts - 1 :]
    assert run.total([run.names, survivors, survivors, survivors]) == run.plain_sum(survivors)
    with pytest.raises(RoundLostError, match="are in the cohort"):
        Round(*setting, empty_places=run.tolerance.dropouts + 1).total()


@GRAPHS
def test_is_recoverable_agrees_with_real_rounds(setting):
    generator, outcomes = np.random.default_rng(1), set()
    for _ in range(12):
        run = Round(*setting, empty_places=generator.integers(2))
        order = generator.permutation(run.names).tolist()
        leaving = [*generator.choice(3, 3, p=[0.6, 0.3, 0.1]), generator.integers(len(order) // 3)]
        answered = [order[gone:] for gone in np.cumsum(leaving)]
        expected = is_recoverable(run.tolerance, run.names, run.draw, answered)
        outcomes.add(expected)
        if expected:
            assert run.total(answered) == run.plain_sum(answered[1])
        else:
            with pytest.raises(RoundLostError):
                run.total(answered)
    assert outcomes == {True, False}


@STAGES
@pytest.mark.parametrize("spoil", [lambda reply: reply[:-1], lambda reply: reply + b"\0", lambda reply: b""])
def test_a_malformed_reply_makes_a_dropout(stage, spoil):
    run = Round(*COMPLETE)
    first, *others = run.names
    requests = run.run_until(stage)
    reply = run.ask(stage, first, requests[first])
    cells = run.masked[first] if stage == Stage.TRAINING else None
    for attempt in (spoil(reply), reply):
        with pytest.raises(ProtocolError):
            run.collector.receive(first, attempt, cells)
    run.answer(stage, requests, others)
    for later in range(stage + 1, Stage.OVER):
        run.answer(later, run.collector.requests(), others)
    assert run.collector.total().tolist() == run.plain_sum(others if stage <= Stage.TRAINING else run.names)


@pytest.mark.parametrize("cells", [None, np.zeros(1, np.uint32), np.zeros(5, np.int64), np.zeros((1, 5), np.uint32)])
def test_a_vector_of_another_shape_or_type_is_refused(cells):
    run = Round(*COMPLETE)
    name = run.names[0]
    reply = run.ask(Stage.TRAINING, name, run.run_until(Stage.TRAINING)[name])
    with pytest.raises(ProtocolError, match="masked vector"):
        run.collector.receive(name, reply, cells)
    assert run.collector.survivors == 0


def test_strangers_second_replies_and_unfit_keys_are_refused():
    run = Round(*COMPLETE)
    first, second = run.names[:2]
    run.answer(Stage.KEYS, run.collector.requests(), [first])
    reply = run.replies[Stage.KEYS][first]
    for name in ("stranger", first):
        with pytest.raises(ProtocolError, match="no reply is awaited"):
            run.collector.receive(name, reply)
    with pytest.raises(ProtocolError, match="not fit"):
        run.collector.receive(second, reply[:HEADER_BYTES] + bytes(32) + reply[HEADER_BYTES + 32 :])


@pytest.mark.parametrize("owner", [0, 1], ids=["mask key", "seed"])
def test_a_wrong_share_loses_the_round_and_gives_no_wrong_sum(owner):
    run = Round(*COMPLETE)
    _, liar, *others = run.names
    requests = run.run_until(Stage.REVEAL, [run.names, run.names[1:], run.names[1:]])
    reply, start = run.ask(Stage.REVEAL, liar, requests[liar]), HEADER_BYTES + 32 * owner
    run.collector.receive(liar, reply[:start] + b"\xff" * 32 + reply[start + 32 :])
    run.answer(Stage.REVEAL, requests, others)
    with pytest.raises(RoundLostError, match="wrong share"):
        run.collector.total()


def test_a_stored_round_loads_for_its_own_client_only():
    run = Round(*COMPLETE)
    run.run_until(Stage.TRAINING)
    with pytest.raises(ProtocolError, match="another client"):
        Member.from_bytes(run.credentials(run.names[1]), run.states[run.names[0]])
