"""An aggregator of three exchanges, which the package knows nothing of. Its masks are a toy, and hide nothing."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict

import fedmeta
from fedmeta.protocol.arrays import to_numpy
from fedmeta.protocol.messages import WHOLE, write_update
from fedmeta.protocol.stages import TRAINING
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import prepare
from fedmeta.server.aggregation.interface import Aggregator, Tally
from fedmeta.simulation.launch import open_pool
from tests.support import run_tiny, tiny, weights_of


def mask(seed, size):
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def choose_a_seed(train, message, context):
    assert not context.state, "state has outlived its round"
    context.state["mask"] = ConfigRecord({"seed": 1000 * int(message.metadata.group_id) + context.node_id})
    return Message(RecordDict(), reply_to=message)


def train_masked(train, message, context):
    update = to_numpy(train(message, context).content["update"][WHOLE])
    masked = update + mask(context.state["mask"]["seed"], len(update))
    return Message(write_update({WHOLE: torch.from_numpy(masked)}), reply_to=message)


def reveal(train, message, context):
    return Message(RecordDict({"mask": context.state["mask"]}), reply_to=message)


class Masked(Aggregator):
    def __init__(self, **stages):
        self.stages = {"seed": choose_a_seed, TRAINING: train_masked, "reveal": reveal} | stages
        self.answered, self.shortest = [], np.inf

    def add_up(self, round_, total, clip):
        ready = dict(round_.exchange("seed", dict.fromkeys(round_.cohort, RecordDict())))
        replies = round_.exchange(TRAINING, dict.fromkeys(ready, round_.request))
        masked = {client: to_numpy(reply.content["update"][WHOLE]).copy() for client, reply in replies}
        revealed = dict(round_.exchange("reveal", dict.fromkeys(masked, RecordDict())))
        total.zero_()
        for client, reply in revealed.items():
            total += torch.from_numpy(masked[client] - mask(reply.content["mask"]["seed"], len(total)))
        self.answered.append([len(each) for each in (round_.cohort, ready, masked, revealed)])
        self.shortest = min([self.shortest, *map(np.linalg.norm, masked.values())])
        return Tally(updates=len(revealed))


def run_with(aggregator, folder, overrides, workers=0):
    with (
        open_run(prepare(tiny(overrides)), RunFolder(folder), aggregator=aggregator) as opened,
        open_pool(workers) as pool,
    ):
        return opened.finish(pool, fedmeta.Observer())


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_it_gives_the_plain_aggregators_model_and_charges(tmp_path, workers):
    twice = {"data.clients": 8, "client.max_participations": 2}
    plain, masked = (
        run_tiny(tmp_path / "plain", twice),
        run_with(aggregator := Masked(), tmp_path / "masked", twice, workers),
    )
    torch.testing.assert_close(weights_of(masked.model), weights_of(plain.model), rtol=0, atol=1e-5)
    assert [(each["cohort"], each["epsilon"]) for each in masked.history] == [
        (each["cohort"], each["epsilon"]) for each in plain.history
    ]
    assert aggregator.shortest > 30


def test_clients_drop_out_at_every_stage_and_stay_charged(tmp_path):
    changes = {"data.clients": 200, "server": {"rounds": 2, "cohort": 75}, "availability.dropout": 0.6}
    result = run_with(aggregator := Masked(), tmp_path, changes | {"client.steps": 1})
    left = np.sum(aggregator.answered, axis=0)
    assert left / 150 == pytest.approx([1, 0.8, 0.6, 0.4], abs=0.1)
    assert (result.metrics["client_updates"], result.metrics["dropped_out"]) == (left[-1], 150 - left[-1])
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as ledger:
        assert ledger.execute("SELECT count(*) FROM charges").fetchone() == (150,)


def test_only_one_stage_may_train(tmp_path):
    with pytest.raises(fedmeta.FedmetaError, match=r"train\.reveal may not train"):
        run_with(Masked(reveal=train_masked), tmp_path, {})
