"""What the server tells every client about a run."""

import hashlib
import json
from typing import Literal, Self

from pydantic import Field

from fedmeta.models.spec import TaskSpec
from fedmeta.privacy.settings import MechanismSettings
from fedmeta.protocol.names import NAME_PATTERN
from fedmeta.scenario.schema import Scenario
from fedmeta.settings import Settings
from fedmeta.training.settings import TrainingSettings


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

    def digest(self) -> str:
        """What a site approves. Any change to the plan changes it."""
        return hash_of_json(self.model_dump_json())

    @classmethod
    def of(cls, scenario: Scenario, task: TaskSpec) -> Self:
        privacy = scenario.privacy
        return cls(
            task=task,
            training=scenario.client.shared(),
            task_global=privacy.task_global if "task_global" in privacy.protect else None,
            local=privacy.local if "local" in privacy.protect else None,
        )


def hash_of_json(text: str) -> str:
    """SHA-256 of the content, whatever its spacing and the order of its keys."""
    return hashlib.sha256(json.dumps(json.loads(text), sort_keys=True).encode()).hexdigest()
