"""What the server tells every client about a run."""

import hashlib
import json
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedmeta.privacy.settings import MechanismSettings, PrivacySettings, Sharing
from fedmeta.protocol.names import NAME_PATTERN
from fedmeta.settings import Settings, is_none
from fedmeta.tasks.spec import TaskSpec
from fedmeta.training.settings import ClientSettings, TrainingSettings

_FIRST_MECHANISM = "epsilon noise_multiplier delta clip"
# The fields of the first release, by table. Sites have approved digests that cover their defaults: never edit this.
_ALWAYS_HASHED = {
    "": "version task training task_global local study tokenizer",
    "task.": "kind model vocabulary window unknown_id dimension",
    "task.model.": "name embedding hidden layers heads predicted_words options",
    "training.": "optimizer optimizer_options learning_rate steps batch_size windows max_participations release "
    "clipping clipping_options adafest embedding_rows",
    "training.adafest.": "count_clip noise_ratio threshold",
    "task_global.": _FIRST_MECHANISM,
    "local.": _FIRST_MECHANISM,
}


class Plan(Settings):
    """Public, and a request only: it holds no seed, path or noise, and a client's gate decides what it allows."""

    version: Literal[1] = 1
    task: TaskSpec
    training: TrainingSettings
    task_global: MechanismSettings | None
    local: MechanismSettings | None
    study: str | None = Field(None, pattern=NAME_PATTERN)
    """In a deployment, the name under which a site reserves its budget."""
    tokenizer: str | None = None
    """In a deployment, the hash of the tokenizer that every site must hold."""
    sharing: Sharing | None = Field(None, exclude_if=is_none)

    @model_validator(mode="after")
    def _require_a_linear_reply(self) -> Self:
        if self.sharing and self.sharing.global_ is None:
            self.training.require_a_plain_gradient()
        return self

    def digest(self) -> str:
        """What a site approves. Any change to the plan changes it.

        A field added after the first release counts only away from its default, so that default can never change.
        """
        whole, changed = (json.loads(self.model_dump_json(exclude_defaults=each)) for each in (False, True))
        return hash_of_json(json.dumps(_hashed_part(whole, changed)))

    @classmethod
    def of(
        cls, task: TaskSpec, client: ClientSettings, privacy: PrivacySettings, sharing: Sharing | None = None
    ) -> Self:
        return cls(
            task=task,
            training=client.shared(),
            task_global=privacy.task_global if "task_global" in privacy.protect else None,
            local=privacy.local if "local" in privacy.protect else None,
            sharing=sharing,
        )


def _hashed_part(whole: Any, changed: Any, table: str = "") -> Any:
    if whole is None or table not in _ALWAYS_HASHED:
        return whole
    part = dict(changed or {})
    for key in whole.keys() & _ALWAYS_HASHED[table].split():
        part[key] = _hashed_part(whole[key], part.get(key), f"{table}{key}.")
    return part


def hash_of_json(text: str) -> str:
    """SHA-256 of the content, whatever its spacing and the order of its keys."""
    return hashlib.sha256(json.dumps(json.loads(text), sort_keys=True).encode()).hexdigest()
