"""A site's one warm model, for participations and for rehearsing them."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from flwr.app import Context, Message, MessageType

from fedmeta.client.app import Participant
from fedmeta.client.host import Admitted, Host
from fedmeta.data.records import Records
from fedmeta.deploy.site.plan_review import text_task
from fedmeta.kernels.threads import one_thread
from fedmeta.masking.collector import Collector
from fedmeta.masking.identity import Credentials, Identity
from fedmeta.masking.member import Member
from fedmeta.masking.wire import KEY_BYTES
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.protocol.messages import write_request
from fedmeta.protocol.plan import Plan
from fedmeta.tasks.classification.task import ClassificationTask
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.whitening import whitening_size

_REHEARSED_STEPS = 3
_MARGIN = 2.0
# A step draws a number for each record, which no rehearsal shows. This covers about ten times the nominal size.
_SECONDS_PER_DRAW = 1e-7
# Splitting a secret takes a product of large numbers for each pair of sites.
_SECONDS_PER_PAIR = 2e-6


class SiteTrainer:
    def __init__(self, plugins: Plugins, on_failure: Callable[[Exception], None]) -> None:
        host = Host(
            lambda *_: self._granted, SecretKeys(), on_failure=on_failure, plugins=plugins, loops_own_models=True
        )
        self._participant = Participant(host)

    def answer(self, request: Message, context: Context, records: Records, calibration: Calibration) -> Message:
        self._granted: Admitted = Admitted("site", records, calibration)
        return self._participant.answer(request, context)

    def load_base(self, plan: Plan) -> None:
        """A pretrained model reads its weights at its first use, which must come before any slot or charge."""
        model = self._participant.trainer_for(plan).model
        with torch.no_grad(), one_thread():
            model.weights.zero_()  # This is outside the slot, so it must not work on what the last round left.
            model.module(torch.zeros(1, 1, dtype=torch.long))

    def rehearse(self, plan: Plan, calibration: Calibration, nominal_records: int, context: Context) -> float:
        """The seconds to allow for a participation with fixed work, from a few full steps on made-up records."""
        records = _slowest_records(plan, calibration)
        calibration = replace(calibration, batches=replace(calibration.batches, rate=1))
        trainer = self._participant.trainer_for(plan)
        whitening = torch.zeros(whitening_size(trainer.model.layout)) if trainer.can_whiten else None
        weights = torch.zeros(len(trainer.model.weights))
        request = Message(write_request(plan, 1, weights, whitening), context.node_id, MessageType.TRAIN)
        # This one loads the kernels, which a participation then finds ready.
        self.answer(request, context, records, replace(calibration, steps=1))
        steps, started = min(calibration.steps, _REHEARSED_STEPS), time.monotonic()
        self.answer(request, context, records, replace(calibration, steps=steps))
        step = (time.monotonic() - started) / steps
        masking = _masking_seconds(plan.sharing.tolerance.cohort, len(weights)) if plan.sharing else 0
        return calibration.steps * (_MARGIN * step + nominal_records * _SECONDS_PER_DRAW) + masking


def _masking_seconds(cohort: int, parameters: int) -> float:
    """From the two masks of a round between two made-up sites. A real round has one for each site."""
    pair, label = Tolerance(cohort=2, dropouts=0, colluders=0), b"rehearsal"
    identities = {name: Identity(secrets.token_bytes(KEY_BYTES)) for name in ("a", "b")}
    keys = {name: identity.public for name, identity in identities.items()}
    collector = Collector(pair, label, list(keys), None, parameters)
    for name, request in collector.requests().items():
        member, reply = Member.begin(Credentials(name, identities[name], keys.get, None), pair, label, request)
        collector.receive(name, reply)
    request, cells, started = collector.requests()[name], np.zeros(parameters, np.uint32), time.monotonic()
    member.mask(request, cells)
    return _MARGIN * (time.monotonic() - started) * cohort / pair.cohort + cohort**2 * _SECONDS_PER_PAIR


def _slowest_records(plan: Plan, calibration: Calibration) -> Records:
    """They fill the capacity and every window. Blank ones skip the softmax, which is most of a narrow model's work."""
    assert calibration.capacity is not None
    task, windows = text_task(plan), plan.training.windows + 1
    if isinstance(task, ClassificationTask):
        window = task.made_up_windows(1, torch.Generator().manual_seed(0)).numpy()
    else:
        window = np.array(next((each for each in range(task.outputs) if each != task.unknown_id), 0), np.int32)
    shape = (calibration.capacity * windows, task.window + 1)
    return Records.from_counts(np.broadcast_to(window, shape), np.full(calibration.capacity, windows))
