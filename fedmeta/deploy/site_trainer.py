"""A site's one warm model, for participations and for rehearsing them."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
from flwr.app import Context, Message, MessageType

from fedmeta.client.app import Participant
from fedmeta.client.host import ClientData, Host
from fedmeta.data.records import Records
from fedmeta.privacy.mechanisms import Allowance
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.protocol.messages import write_request
from fedmeta.protocol.plan import Plan
from fedmeta.training.plugins.finding import Plugins

_REHEARSED_STEPS = 3
_MARGIN = 2.0
# A step draws a number for each record, which no rehearsal shows. This covers about ten times the nominal size.
_SECONDS_PER_DRAW = 1e-7


class _Supplies:
    """What the site has granted to the participation in hand."""

    records: Records
    allowance: Allowance

    def load(self, context: Context, plan: Plan) -> ClientData:
        return ClientData("site", self.records)

    def admit(self, client: str, plan: Plan, round_: int) -> Allowance:
        return self.allowance


class SiteTrainer:
    def __init__(self, plugins: Plugins, no_records: Records, on_failure: Callable[[Exception], None]) -> None:
        self._plugins, self._no_records, self._supplies = plugins, no_records, _Supplies()
        host = Host(
            self._supplies, self._supplies, SecretKeys(), on_failure=on_failure, plugins=plugins, loops_own_models=True
        )
        self._participant = Participant(host)

    def answer(self, request: Message, context: Context, records: Records, allowance: Allowance) -> Message:
        self._supplies.records, self._supplies.allowance = records, allowance
        return self._participant.answer(request, context)

    def rehearse(self, plan: Plan, allowance: Allowance, nominal_records: int, context: Context) -> float:
        """The seconds to allow for a participation with fixed work, from a few of its steps on no records."""
        weights = torch.zeros(self._plugins.with_model(plan.task).count_parameters())
        request = Message(write_request(plan, 1, weights), context.node_id, MessageType.TRAIN)
        # This one builds the model and loads the kernels, which a participation then finds ready.
        self.answer(request, context, self._no_records, replace(allowance, steps=1))
        steps, started = min(allowance.steps, _REHEARSED_STEPS), time.monotonic()
        self.answer(request, context, self._no_records, replace(allowance, steps=steps))
        step = (time.monotonic() - started) / steps
        return allowance.steps * (_MARGIN * step + nominal_records * _SECONDS_PER_DRAW)
