from itertools import combinations

import numpy as np
import pytest
import torch
from flwr.app import Message, MessageType
from flwr.common.serde import message_to_proto

from fedmeta.client.app import FAILURE_TEXT, build_client_app
from fedmeta.client.host import Admitted, Host
from fedmeta.data.records import Records
from fedmeta.errors import FedmetaError
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.protocol.internals import FIRST_NODE_ID, pack, simulated_context
from fedmeta.protocol.messages import WHOLE, read_update, write_request
from fedmeta.runs.preparation import prepare
from fedmeta.simulation.worker import Delivery, Worker, WorkerSetup
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel
from tests.support import WIDE, chatter, own_file, tiny

SIZES = (0, 1, 2, 3, 500)


class Site:
    """A host of the real ClientApp, whose records all hold the same window."""

    def __init__(self, overrides=None):
        preparation = prepare(tiny(WIDE | (overrides or {})))
        self.plan, self.calibration = preparation.plan, next(iter(preparation.budgets.calibrations.values()))
        self.model, self.failures = FlatModel(seeded_model(self.plan.task, seed=1)), []
        self.app = build_client_app(Host(self.admit, SeededKeys(0), on_failure=self.failures.append))

    def admit(self, context, plan, round_):
        return Admitted(*self.data, self.calibration)

    def request(self, round_=1, plan=None):
        return Message(write_request(plan or self.plan, round_, self.model.weights), FIRST_NODE_ID, MessageType.TRAIN)

    def hold(self, records, client="a"):
        windows = np.tile(np.arange(2, 8, dtype=np.int32), (records, 1))
        self.data = client, Records.from_counts(windows, [1] * records)

    def reply(self, records, client="a", round_=1):
        self.hold(records, client)
        return self.app(self.request(round_), simulated_context(FIRST_NODE_ID))

    def update(self, *arguments):
        parts = read_update(self.reply(*arguments), self.model.layout)
        return torch.cat([part.flatten() for part in parts.values()])


def test_clients_of_any_size_share_one_rate_divisor_and_noise(tmp_path):
    texts = {client: lines[: SIZES[1 + i % 4]] for i, (client, lines) in enumerate(chatter(records=500).items())}
    preparation = prepare(tiny(own_file(tmp_path / "rows.jsonl", texts)))
    assert set(map(preparation.federation.size, preparation.federation.training)) == set(SIZES[1:])
    (calibration,) = set(preparation.budgets.calibrations.values())
    assert (calibration.steps, calibration.batches.rate, calibration.batches.divisor) == (2, 0.5, 4)


@pytest.mark.parametrize("records", SIZES)
def test_the_number_of_records_changes_only_the_sum_of_clipped_gradients(records):
    site = Site({"client.steps": 1, "client.batch_size": 8, "privacy.task_global.clip": 0.01})
    noise = site.update(0)
    assert noise.std() == pytest.approx(2.0 * 0.01 / 8, rel=0.02)
    # Along the sum, since the grid's rounding points everywhere else.
    direction = site.update(1000) - noise
    along = (site.update(records) - noise) @ direction / direction.norm()
    assert along == pytest.approx(records * 0.01 / 8, rel=0.01, abs=0.1 * 0.01 / 8)


def test_records_are_sampled_at_the_nominal_rate_whatever_their_number():
    site = Site({"client.steps": 1, "client.batch_size": 2, "privacy.task_global.clip": 0.01})
    sampled = (site.update(2000) - site.update(0)).norm() / (0.01 / 2)
    assert sampled == pytest.approx(2000 * 2 / 8, rel=0.12)


@pytest.mark.parametrize("protect", ["task_global", "local"])
def test_a_reply_holds_only_the_update_in_one_shape(protect):
    site = Site({"privacy.protect": [protect]})
    for records in SIZES:
        content = site.reply(records).content
        assert list(content) == ["update"]
        assert {name: array.shape for name, array in content["update"].items()} == {WHOLE: site.model.weights.shape}


@pytest.mark.parametrize("protect", ["task_global", "local"])
def test_two_clients_in_two_rounds_draw_four_unrelated_noise_vectors(protect):
    site = Site({"privacy.protect": [protect]})
    noises = [site.update(0, client, round_) for client in "ab" for round_ in (1, 2)]
    for first, second in combinations(noises, 2):
        assert abs(torch.corrcoef(torch.stack([first, second]))[0, 1]) < 0.03


def test_an_update_does_not_depend_on_the_client_served_before():
    site = Site()
    first = site.update(3)
    site.update(50, "b")
    assert torch.equal(site.update(3), first)


def test_an_exceptions_text_stays_with_the_client():
    def fail(*arguments):
        raise ValueError("cannot parse 'my diagnosis'")

    site = Site()
    site.app = build_client_app(Host(fail, SeededKeys(0), on_failure=site.failures.append))
    reply = site.reply(3)
    assert reply.error.reason == FAILURE_TEXT
    assert b"diagnosis" not in message_to_proto(reply).SerializeToString()
    assert "diagnosis" in str(site.failures[0])


def test_a_simulated_client_refuses_a_plan_that_its_noise_was_not_calibrated_for():
    site, worker = Site(), Worker()
    site.hold(3)
    worker.host(WorkerSetup(site.plan, SeededKeys(0)))
    request = site.request(plan=site.plan.model_copy(update={"task_global": None}))
    content = pack(request.content)
    delivery = Delivery(request.metadata, content.configs, "a", Admitted(*site.data, site.calibration))
    with pytest.raises(FedmetaError, match="not the one that the noise was calibrated for"):
        worker.deliver(content, [delivery])
