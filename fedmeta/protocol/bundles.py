"""A reply's arrays as one, for the way through a SuperLink, where each array costs several requests."""

import safetensors.numpy
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedmeta.protocol.arrays import to_numpy, to_record

_ARRAY = "safetensors"


def bundle_reply(message: Message, context: Context, answer: ClientAppCallable) -> Message:
    """A mod for a ClientApp."""
    reply = answer(message, context)
    for key, record in reply.content.array_records.items() if reply.has_content() else ():
        data = safetensors.numpy.save({name: to_numpy(array) for name, array in record.items()})
        reply.content[key] = ArrayRecord({_ARRAY: Array(dtype="uint8", shape=(len(data),), stype=_ARRAY, data=data)})
    return reply


def unbundle(content: RecordDict) -> None:
    """Raises on anything but bundles."""
    for key, record in content.array_records.items():
        content[key] = to_record(safetensors.numpy.load(record[_ARRAY].data))
