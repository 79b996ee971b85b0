"""What a study sends besides its rounds: the offer, a site's acceptance and words, and the final model's guarantee."""

from collections.abc import Iterable

from flwr.app import ConfigRecord, Message, RecordDict

from fedmeta.data.text.word_lists import LONGEST_WORD, is_word
from fedmeta.privacy.provenance import UNKNOWN, Provenance
from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.plan import Plan
from fedmeta.training.settings import MOST_NOMINAL_RECORDS

WORDS = "words"
"""The action of the query that asks for a site's words."""
_PROVENANCE, _NAMES = "provenance", "names"


def write_offer(plan: Plan, site: str, connected: Iterable[str]) -> RecordDict:
    """With shared noise it gives the registered names, so that a slip in a site's list of peers costs no budget."""
    offer = RecordDict({"config": ConfigRecord({"plan": plan.model_dump_json()})})
    if plan.sharing:
        offer[_NAMES] = ConfigRecord({"site": site, "connected": sorted(connected)})
    return offer


def read_offer(message: Message) -> Plan:
    return Plan.model_validate_json(str(message.content.config_records["config"]["plan"]))


def read_names(offer: Message) -> tuple[str, set[str]] | None:
    """This site's, and those of all that are connected. They are the coordinator's word."""
    if (names := offer.content.config_records.get(_NAMES)) is None:
        return None
    if not isinstance(connected := names["connected"], list):
        raise MalformedMessageError("an offer's names are not a list")
    return str(names["site"]), set(map(str, connected))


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


def write_words(words: Iterable[str]) -> RecordDict:
    return RecordDict({WORDS: ConfigRecord({WORDS: " ".join(words)})})


def read_words(message: Message, most: int) -> list[str]:
    """They are untrusted text, and each must be a token that splitting could have given."""
    if message.has_error():
        raise MalformedMessageError("it refused, and its own log says why")
    text = message.content.config_records.get(WORDS, ConfigRecord()).get(WORDS)
    if not isinstance(text, str) or len(text) > most * (LONGEST_WORD + 1):
        raise MalformedMessageError("it gave no list of words of the size that was asked for")
    words = text.split(" ") if text else []
    if len(words) > most or not all(map(is_word, words)):
        raise MalformedMessageError("it gave too many words, or something that is no word")
    return words


def attach_provenance(final_model: RecordDict, provenance: Provenance) -> None:
    final_model.config_records["config"][_PROVENANCE] = provenance.model_dump_json()


def read_provenance(message: Message) -> Provenance:
    """It is the coordinator's word, as the one in the coordinator's own model file is."""
    text = message.content.config_records["config"].get(_PROVENANCE)
    return UNKNOWN if text is None else Provenance.model_validate_json(str(text))
