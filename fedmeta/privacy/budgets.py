"""A whole federation's mechanisms, and the guarantees and spending that follow from them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fedmeta.privacy.accounting import account
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.correlated import CorrelatedGaussian
from fedmeta.privacy.event import Event
from fedmeta.privacy.guarantees import Guarantee, Guarantees, Neighbours
from fedmeta.privacy.mechanisms import CohortGaussian
from fedmeta.privacy.settings import GuaranteeName, MechanismSettings, PrivacySettings, Sharing
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.privacy.toeplitz import Turns
from fedmeta.privacy.vocabulary import VocabularyNoise


class Spend(NamedTuple):
    """Epsilon spent under each guarantee, implied ones included. None is no guarantee."""

    task_global: float | None
    local: float | None
    global_: float | None


@dataclass(frozen=True)
class Budgets:
    settings: PrivacySettings
    """The budgets of training, without the part that a private vocabulary takes."""
    calibrations: Mapping[str, Calibration]
    """One for each client on the training roster."""
    participations: int
    rounds: int
    cohorts: CohortGaussian | None
    positions_are_public: bool
    """A cap on records, or a rate from their number, weakens the task-global neighbours."""
    seeded: bool
    typical: Calibration
    """That of a client of the size that the run was planned for."""
    clients_per_record: int = 1
    """A record that is spread over several clients takes part in the releases of all of them."""
    sharing: Sharing | None = None
    vocabulary: VocabularyNoise | None = None

    @property
    def of_training(self) -> "Budgets":
        return replace(self, vocabulary=None)

    @property
    def turns(self) -> Turns | None:
        """The pattern that the global guarantee is accounted for, if it is accounted for one."""
        return self.cohorts.turns if isinstance(self.cohorts, CorrelatedGaussian) else None

    @property
    def rounds_of_a_client(self) -> int:
        """The most that it takes part in. Its turns may be fewer than its participations."""
        return self.turns.max_participations if self.turns else self.participations

    @property
    def participations_of_a_record(self) -> int:
        return self.participations * self.clients_per_record

    @cached_property
    def clients_by_calibration(self) -> Counter[Calibration]:
        """How many clients have each calibration."""
        # A million clients share a few objects, and hashing one for each client would take seconds.
        objects = {id(each): each for each in self.calibrations.values()}
        clients_by_calibration: Counter[Calibration] = Counter()
        for identity, clients in Counter(map(id, self.calibrations.values())).items():
            clients_by_calibration[objects[identity]] += clients
        return clients_by_calibration

    def guarantees(self) -> Guarantees:
        distinct, of_a_record = self.clients_by_calibration, self.participations_of_a_record
        record: Neighbours = "record_replaced_by_blank" if self.positions_are_public else "record_added_or_removed"
        task_global = _from_events(
            self.settings.task_global,
            (each.task_global_event(of_a_record) for each in distinct),
            record,
        )
        local = _from_events(
            self.settings.local,
            (each.local_event(self.participations) for each in distinct),
            "client_data_replaced",
        )
        local_of_a_record = _from_events(
            self.settings.local, (each.local_event(of_a_record) for each in distinct), "record_added_or_removed"
        )
        global_ = _from_events(self.settings.global_, [self._global_event()], "client_contributes_nothing")
        if shared_update := self.typical.shared_update:
            global_ = _with_assumption(global_, shared_update, self.participations)
        elif shared := self.typical.shared:
            task_global = _with_assumption(task_global, shared, of_a_record)
        if words := self.vocabulary:
            task_global, global_ = words.added_to(task_global, "task_global"), words.added_to(global_, "global")
        return Guarantees(
            noise="seeded" if self.seeded else "secret",
            task_global=_or_implied(task_global, local_of_a_record, "record_added_or_removed"),
            local=local,
            global_=_or_implied(global_, local, "client_data_replaced"),
        )

    def spend(self, client: str, participations: int, rounds: int) -> Spend:
        """What a client has spent after so many of its participations and of the run's rounds."""
        calibration, allowed = self.calibrations[client], self.participations
        local = _spent(self.settings.local, calibration.local_event(allowed), participations, allowed)
        # Of a record's other clients, each may have done as much.
        used, of_a_record = participations * self.clients_per_record, self.participations_of_a_record
        task_global = _spent(self.settings.task_global, calibration.task_global_event(of_a_record), used, of_a_record)
        if task_global is None:
            task_global = _spent(self.settings.local, calibration.local_event(of_a_record), used, of_a_record)
        global_ = self._global_spend(participations, rounds)
        task_global, global_ = self._with_words("task_global", task_global), self._with_words("global", global_)
        return Spend(task_global, local, local if global_ is None else global_)

    def _with_words(self, name: GuaranteeName, spent: float | None) -> float | None:
        """Every client's words were counted before the first round."""
        return spent if spent is None or self.vocabulary is None else spent + self._spent_on_words[name]

    @cached_property
    def _spent_on_words(self) -> dict[GuaranteeName, float]:
        return {name: self.vocabulary.part(name).epsilon for name in self.vocabulary.protect} if self.vocabulary else {}

    def _global_spend(self, participations: int, rounds: int) -> float | None:
        # The server's own mechanism charges every client on the roster for every round, chosen or not.
        if self.cohorts and self.turns:
            return _spent(self.settings.global_, self.cohorts.event(max(rounds, 1)), min(rounds, 1), 1)
        releases = (rounds, self.rounds) if self.cohorts else (participations, self.participations)
        return _spent(self.settings.global_, self._global_event(), *releases)

    def _global_event(self) -> Event | None:
        if shared := self.typical.shared_update:
            return shared.event(self.participations)
        return self.cohorts.event(self.rounds) if self.cohorts else None


def _from_events(settings: MechanismSettings, events: Iterable[Event | None], neighbours: Neighbours) -> Guarantee:
    planned = set(events)
    distinct = tuple(sorted(event for event in planned if event is not None))
    worst = max((account(event, settings.delta) for event in distinct), key=lambda each: each.epsilon, default=None)
    # One client without the mechanism leaves the federation without the guarantee.
    if worst is None or None in planned or math.isinf(worst.epsilon):
        return Guarantee()
    return Guarantee(
        epsilon=worst.epsilon,
        delta=settings.delta,
        budget=settings.epsilon,
        basis="mechanism",
        neighbours=neighbours,
        accountant=worst.name,
        events=distinct,
    )


def _with_assumption(guarantee: Guarantee, shared: SharedGaussian, releases: int) -> Guarantee:
    if guarantee.delta is None:
        return guarantee
    alone = account(shared.event_alone(releases), guarantee.delta).epsilon
    return guarantee.model_copy(update={"assumes": shared.assumption(), "epsilon_alone": alone})


def _or_implied(own: Guarantee, local: Guarantee, neighbours: Neighbours) -> Guarantee:
    if own.epsilon is not None or local.epsilon is None:
        return own
    return local.model_copy(update={"basis": "implied", "neighbours": neighbours, "budget": None, "events": ()})


def _spent(settings: MechanismSettings, planned: Event | None, used: int, allowed: int) -> float | None:
    if planned is None or planned.noise_multiplier == 0:
        return None
    return account(planned, settings.delta).epsilon_after(planned.compositions // allowed * used)
