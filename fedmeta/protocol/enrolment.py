"""The offer of a study to a site, and the site's acceptance."""

from flwr.app import ConfigRecord, Message, RecordDict

from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.plan import Plan
from fedmeta.training.settings import MOST_NOMINAL_RECORDS


def write_offer(plan: Plan) -> RecordDict:
    return RecordDict({"config": ConfigRecord({"plan": plan.model_dump_json()})})


def read_offer(message: Message) -> Plan:
    return Plan.model_validate_json(str(message.content.config_records["config"]["plan"]))


def write_acceptance(nominal_records: int) -> RecordDict:
    """The nominal size is public. With it, the server's ledger can account as the site's own does."""
    return RecordDict({"acceptance": ConfigRecord({"nominal_records": nominal_records})})


def read_acceptance(message: Message) -> int:
    if message.has_error():
        raise MalformedMessageError("it refused, and its own log says why")
    size = message.content.config_records.get("acceptance", ConfigRecord()).get("nominal_records")
    if type(size) is not int or not 1 <= size <= MOST_NOMINAL_RECORDS:
        raise MalformedMessageError("it gave no usable nominal size")
    return size
