"""The guarantee that travels with a study's final model."""

from flwr.app import Message, RecordDict

from fedmeta.privacy.provenance import UNKNOWN, Provenance

_KEY = "provenance"


def attach_provenance(final_model: RecordDict, provenance: Provenance) -> None:
    final_model.config_records["config"][_KEY] = provenance.model_dump_json()


def read_provenance(message: Message) -> Provenance:
    """It is the coordinator's word, as the one in the coordinator's own model file is."""
    text = message.content.config_records["config"].get(_KEY)
    return UNKNOWN if text is None else Provenance.model_validate_json(str(text))
