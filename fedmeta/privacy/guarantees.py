"""The three guarantees of a run: the contents of `privacy.json`."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from fedmeta.privacy.event import Event
from fedmeta.privacy.settings import GUARANTEE_NAMES, GuaranteeName

Neighbours = Literal[
    "record_added_or_removed",
    "record_replaced_by_blank",
    "client_data_replaced",
    "client_contributes_nothing",
    "none",
]


class _Published(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)


class Guarantee(_Published):
    """The worst case that the plan allows. The default is no guarantee."""

    epsilon: float | None = None
    delta: float | None = None
    budget: float | None = None
    basis: Literal["mechanism", "implied", "none"] = "none"
    neighbours: Neighbours = "none"
    accountant: str | None = None
    events: tuple[Event, ...] = ()
    """One for each distinct plan among the clients. Epsilon is the largest of theirs."""


class Total(_Published):
    """One guarantee over all the trials of a study. The default is no guarantee."""

    epsilon: float | None = None
    delta: float | None = None
    neighbours: Neighbours = "none"


class StudyCost(_Published):
    """What several runs on the same clients cost together."""

    trials: int
    task_global: Total
    local: Total
    global_: Total = Field(alias="global")

    def items(self) -> Iterator[tuple[GuaranteeName, Total]]:
        return zip(GUARANTEE_NAMES, (self.task_global, self.local, self.global_), strict=True)


class Guarantees(_Published):
    version: Literal[1] = 1
    noise: Literal["seeded", "secret"]
    task_global: Guarantee
    local: Guarantee
    global_: Guarantee = Field(alias="global")
    study: StudyCost | None = None
    """Set when the run is one trial of several."""

    def __getitem__(self, name: GuaranteeName) -> Guarantee:
        return dict(self.items())[name]

    def items(self) -> Iterator[tuple[GuaranteeName, Guarantee]]:
        return zip(GUARANTEE_NAMES, (self.task_global, self.local, self.global_), strict=True)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude=None if self.study else {"study"}) + "\n"
