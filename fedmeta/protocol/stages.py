"""The messages that a client answers in one round."""

import operator
from collections.abc import Callable, Mapping

from flwr.app import Context, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable

TRAINING = "default"
"""The one stage in which a client reads its records. The name is Flower's, for a message that names no action."""

Stages = Mapping[str, Callable[[ClientAppCallable, Message, Context], Message]]
"""By name and in order, how to answer each. Its first argument trains, and `context.state` lasts for the round."""

PLAIN: Stages = {TRAINING: operator.call}


def message_type(stage: str) -> str:
    return MessageType.TRAIN if stage == TRAINING else f"{MessageType.TRAIN}.{stage}"
