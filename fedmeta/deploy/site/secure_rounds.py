"""A site's rounds of secure aggregation, from their charge to their last stage."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedmeta.client.secure import secure_stages
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.masking_keys import format_key, read_identity
from fedmeta.deploy.site.policy import Policy
from fedmeta.errors import InputError
from fedmeta.masking.identity import Credentials
from fedmeta.masking.member import ProtocolError
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.lifetime import RefusalError
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.protocol.masking import KEYS, SECURE_STAGES, label_of
from fedmeta.protocol.messages import read_occasion
from fedmeta.protocol.plan import Plan


class _OpenRound(NamedTuple):
    label: bytes
    due: tuple[str, ...]
    train: ClientAppCallable
    context: Context
    """It holds the round's secrets, and Flower never sees it."""


class SecureRounds:
    """A round lives in this object alone, so nothing can restore or copy it, and a restart makes the site drop out.

    `charge` raises for a round that the ledger has seen. Calls must not overlap.
    """

    def __init__(
        self,
        credentials: Credentials | None,
        charge: Callable[[Plan, int], Calibration],
        train: Callable[[Calibration, Message, Context], Message],
    ) -> None:
        self._stages = secure_stages(lambda *_: credentials) if credentials else {}
        self._charge, self._train = charge, train
        self._open: dict[str | None, _OpenRound] = {}

    def answer(self, stage: str, message: Message, context: Context) -> Message:
        (plan, number), label = read_occasion(message), label_of(message.content)
        # Taken out first, so that a refusal or a failure ends the round.
        round_ = self._open.pop(plan.study, None)
        if plan.sharing is None or not self._stages:
            raise RefusalError(f"the {stage} stage needs a plan and a policy with secure aggregation")
        if stage == KEYS:
            own = Context(context.run_id, context.node_id, node_config={}, state=RecordDict(), run_config={})
            round_ = _OpenRound(label, SECURE_STAGES, partial(self._train, self._charge(plan, number)), own)
        if round_ is None or (round_.label, round_.due[0]) != (label, stage):
            raise RefusalError(f"round {number} of the study {plan.study!r} is not open here, or not at that stage")
        try:
            reply = self._stages[stage](round_.train, message, round_.context)
        except ProtocolError as error:
            raise RefusalError(f"round {number} of the study {plan.study!r}: {error}") from None
        if due := round_.due[1:]:
            self._open[plan.study] = round_._replace(due=due)
        return reply


def require_known_names(credentials: Credentials, tolerance: Tolerance, site: str, connected: set[str]) -> None:
    """Against honest mistakes, which would lose every round. Each round checks its own cohort."""
    if site != credentials.name:
        raise RefusalError(
            f"this site is registered as {site[:80]!r}, and its key is secure_aggregation.sites.{credentials.name}"
        )
    if (known := sum(credentials.peer(name) is not None for name in connected)) < tolerance.survivors:
        raise RefusalError(
            f"secure_aggregation.sites lists {known} of the connected sites, and a sum needs {tolerance.survivors}"
        )


def credentials_of(policy: Policy, folder: SiteFolder) -> Credentials | None:
    """None if the policy has no secure aggregation. Raises `InputError` unless its list has this site's own key."""
    if policy.secure_aggregation is None:
        return None
    identity, keys = read_identity(folder), policy.secure_aggregation.keys
    for name, key in keys.items():
        if key == identity.public:
            # The coordinator could choose any draw, so the graph is complete.
            return Credentials(name, identity, keys.get, draw=None)
    raise InputError(
        f"in the policy {folder.policy}: secure_aggregation.sites must list this site too, under the name that the "
        f"coordinator registered, with the key {format_key(identity.public)}"
    )
