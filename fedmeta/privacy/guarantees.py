"""The three guarantees of a run: the contents of `privacy.json`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field

from fedmeta.privacy.event import Event
from fedmeta.privacy.settings import GUARANTEE_NAMES, GuaranteeName
from fedmeta.settings import is_none

Neighbours = Literal[
    "record_added_or_removed",
    "record_replaced_by_blank",
    "client_data_replaced",
    "client_contributes_nothing",
    "none",
]
Basis = Literal["mechanism", "implied", "none"]
Noise = Literal["seeded", "secret"]
Unit = Literal["record", "client"]
Counting = Literal["pooled", "separate"]
Input = Literal["model.weights", "data.tokenizer"]
Reason = Literal[
    "seeded",
    "no_guarantee",
    "public_fraction",
    "unpublishable_weights",
    "unpublishable_tokenizer",
    "unknown_origin",
    "other_unit",
    "uncovered_selection",
    "selecting_data_trains",
]
ALWAYS_OUTSIDE = ("the roster", "public clients and text", "scores from held-out data")
STOPPING_CLIENTS = "the validation clients, whose loss chose the model"
PRETRAINING_DATA = "whatever the pretrained model was trained on"


class Published(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True, allow_inf_nan=False)


class Total(Published):
    """One guarantee over several runs. The default is no guarantee."""

    epsilon: float | None = Field(None, ge=0)
    delta: float | None = Field(None, ge=0)
    neighbours: Neighbours = "none"
    assumes: str | None = Field(None, exclude_if=is_none)
    """Where noise is shared, what `epsilon` rests on."""
    epsilon_alone: float | None = Field(None, ge=0, exclude_if=is_none)
    """What is left, at the same delta, if that assumption fails. None if nothing is."""
    trusts: str | None = Field(None, exclude_if=is_none)
    """Someone whom this kind of guarantee does not trust otherwise, and against whom `epsilon` does not hold."""


class OwnPart(Total):
    """A guarantee without what the run inherits."""

    basis: Basis = "none"


@dataclass(frozen=True)
class Pass:
    """One of the noised counts of a private vocabulary."""

    deviation: float
    threshold: float


class VocabularyPart(Published):
    """What a private vocabulary takes of a guarantee. `epsilon` is the event's at `delta - threshold_delta`."""

    epsilon: float
    delta: float
    event: Event
    threshold_delta: float
    unit: Unit
    counting: Counting
    words_per_unit: int
    reach: int
    """The most units that differ between neighbours."""
    passes: tuple[Pass, ...]


class Guarantee(Published):
    """The worst case that the plan allows, with what the run inherits. The default is no guarantee."""

    epsilon: float | None = None
    delta: float | None = None
    budget: float | None = None
    basis: Basis = "none"
    neighbours: Neighbours = "none"
    accountant: str | None = None
    events: tuple[Event, ...] = ()
    """One for each distinct plan among the clients. The epsilon of training is the largest of theirs."""
    vocabulary: VocabularyPart | None = Field(None, exclude_if=is_none)
    """Its epsilon and delta are inside the run's own, and training has the rest."""
    own: OwnPart | None = None
    """Set when the run has ancestors."""
    assumes: str | None = Field(None, exclude_if=is_none)
    epsilon_alone: float | None = Field(None, exclude_if=is_none)
    trusts: str | None = Field(None, exclude_if=is_none)


class Cost(Published):
    task_global: Total = Total()
    local: Total = Total()
    global_: Total = Field(Total(), alias="global")

    def __getitem__(self, name: GuaranteeName) -> Total:
        return dict(self.items())[name]

    def items(self) -> Iterator[tuple[GuaranteeName, Total]]:
        return zip(GUARANTEE_NAMES, (self.task_global, self.local, self.global_), strict=True)

    @property
    def is_bounded(self) -> bool:
        """Whether any of the three guarantees holds."""
        return any(total.epsilon is not None for _, total in self.items())

    @property
    def is_free(self) -> bool:
        return all(total.epsilon == total.delta == 0 for _, total in self.items())


class StudyCost(Cost):
    """What several runs on the same clients cost together."""

    trials: int


class DataTotal(Cost):
    """What all the runs with secret noise and a guarantee have cost one user's data."""

    runs: int
    others: bool
    """Whether seeded or unprotected runs have read it too. They are outside the total."""


class Units(Published):
    """What tells records apart, and clients. A guarantee for one unit says nothing of another."""

    record: str
    client: str
    spans_clients: bool = False


class Ancestor(StudyCost):
    """A run, comparison or sweep that a file descends from, without what it inherited itself."""

    id: str | None = None
    """Random, or else a hash of its weights. None where counting it twice would change nothing, or it is secret."""
    noise: Noise = "secret"
    record: str | None = None
    units: Units | None = None
    """None for a built-in source, and for an unknown one."""
    public_clients: int = 0
    alone: Cost | None = None
    """One trial's own part, where its study as a whole has no guarantee."""
    part_of: str | None = Field(None, exclude_if=is_none)
    """For a private vocabulary, the id of its run, whose cost includes it."""


class PretrainedModel(Published):
    name: str
    digest: str
    revision: str | None = None


class Guarantees(Published):
    version: Literal[1, 2] = 2
    noise: Noise
    reasons: tuple[Reason, ...] = ("unknown_origin",)
    """Why the model is not publishable. Version 1 did not say what a run had started from."""
    record: str | None = None
    """What one record is, in plain words."""
    public_clients: int | None = None
    outside_every_guarantee: tuple[str, ...] = ALWAYS_OUTSIDE
    task_global: Guarantee
    local: Guarantee
    global_: Guarantee = Field(alias="global")
    ancestors: tuple[Ancestor, ...] = ()
    declared_public: tuple[Input, ...] = ()
    """Files that fedmeta did not write, which this run or an ancestor was given."""
    pretrained: PretrainedModel | None = Field(None, exclude_if=is_none)
    """The public model that was tuned."""
    study: StudyCost | None = None
    """Set when the run is one trial of several."""
    all_runs: DataTotal | None = None
    """On a user's data, this run included."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def publishable(self) -> bool:
        return not self.reasons

    def __getitem__(self, name: GuaranteeName) -> Guarantee:
        return dict(self.items())[name]

    def items(self) -> Iterator[tuple[GuaranteeName, Guarantee]]:
        return zip(GUARANTEE_NAMES, (self.task_global, self.local, self.global_), strict=True)

    def own(self) -> Self:
        """With the figures of this run's mechanisms alone, which its events and its ledger account for."""
        parts = {"task_global": self.task_global, "local": self.local, "global_": self.global_}
        alone = {
            name: each.model_copy(update={**dict(each.own), "own": None}) for name, each in parts.items() if each.own
        }
        return self.model_copy(update=alone)

    def to_json(self) -> str:
        unset = {name for name in ("study", "all_runs") if getattr(self, name) is None}
        return self.model_dump_json(indent=2, exclude=unset) + "\n"
