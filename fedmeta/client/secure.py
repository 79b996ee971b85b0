"""A client's side of secure aggregation."""

from collections.abc import Callable
from functools import partial

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedmeta.masking.identity import Credentials
from fedmeta.masking.member import Member, ProtocolError
from fedmeta.protocol.masking import CONFIRM, KEYS, SECURE_STAGES, label_of, read_cells, read_masking, with_masking
from fedmeta.protocol.messages import read_occasion
from fedmeta.protocol.stages import TRAINING, Stages

CredentialsSource = Callable[[Context, int], Credentials]
"""The client's own keys and its list of peers, for a round. They come from its host, and never from a message."""

_STATE = "masking"


def secure_stages(credentials_for: CredentialsSource) -> Stages:
    """The host must let a client begin each round only once."""
    return {stage: partial(_answer, stage, credentials_for) for stage in SECURE_STAGES}


def _answer(
    stage: str, credentials_for: CredentialsSource, train: ClientAppCallable, message: Message, context: Context
) -> Message:
    # Taken out first, so that a client which refuses or fails answers nothing more in this round.
    kept = context.state.pop(_STATE, None)
    (plan, round_), label, request = read_occasion(message), label_of(message.content), read_masking(message)
    if plan.sharing is None:
        raise ProtocolError("the plan does not use secure aggregation")
    credentials, content = credentials_for(context, round_), RecordDict()
    if stage == KEYS:
        member, reply = Member.begin(credentials, plan.sharing.tolerance, label, request)
    elif isinstance(kept, ConfigRecord) and kept["label"] == label and isinstance(secrets := kept["member"], bytes):
        member = Member.from_bytes(credentials, secrets)
        if stage == TRAINING:
            update = train(message, context)
            content, reply = update.content, member.mask(request, read_cells(update))
        else:
            reply = member.confirm(request) if stage == CONFIRM else member.reveal(request)
    else:
        raise ProtocolError(f"this client is not, or no longer, in round {round_} of this plan")
    if stage != SECURE_STAGES[-1]:
        context.state[_STATE] = ConfigRecord({"label": label, "member": member.to_bytes()})
    return Message(with_masking(content, reply), reply_to=message)
