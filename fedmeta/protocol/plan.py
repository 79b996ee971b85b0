"""What the server tells every client about a run."""

from typing import Literal, Self

from fedmeta.models.spec import TaskSpec
from fedmeta.privacy.settings import MechanismSettings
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

    @classmethod
    def of(cls, scenario: Scenario, task: TaskSpec) -> Self:
        privacy = scenario.privacy
        return cls(
            task=task,
            training=scenario.client.shared(),
            task_global=privacy.task_global if "task_global" in privacy.protect else None,
            local=privacy.local if "local" in privacy.protect else None,
        )
