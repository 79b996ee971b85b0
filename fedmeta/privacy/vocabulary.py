"""A private vocabulary as a part of a run's budget: its noise, and what it adds to each guarantee."""

import math
from dataclasses import dataclass
from functools import cached_property

from fedmeta.privacy.accounting import account, calibrate
from fedmeta.privacy.guarantees import Counting, Guarantee, Unit, VocabularyPart
from fedmeta.privacy.lifetime import Bound, total
from fedmeta.privacy.set_union import WORDS_PER_UNIT, SetUnion
from fedmeta.privacy.settings import GuaranteeName, MechanismSettings, PrivacySettings

TRUSTED_COUNTER = "Whoever counts the words of the private vocabulary sees them without noise, and is trusted."
# Keeps floating-point rounding from leaving less than the calibrated multiplier.
_MARGIN = 1 + 1e-9


@dataclass(frozen=True)
class VocabularyNoise:
    """Half of the budget's delta goes to the Gaussian event, and half to the thresholds."""

    budget: Bound
    protect: tuple[GuaranteeName, ...] = ("task_global",)
    counting: Counting = "separate"
    clients_per_record: int = 1
    trusts_the_server: bool = False

    def __post_init__(self) -> None:
        if "local" in self.protect or (self.unit == "client" and self.counting == "separate"):
            raise ValueError("no word of a whole client can pass a threshold alone")

    @property
    def unit(self) -> Unit:
        return "client" if "global" in self.protect else "record"

    @cached_property
    def mechanism(self) -> SetUnion:
        half = self.budget.delta / 2
        deviation = calibrate(self.budget.epsilon, half, 1.0, 1) * max(map(self._sensitivity, self.protect)) * _MARGIN
        return SetUnion(deviation, half, self.clients_per_record if "task_global" in self.protect else 1)

    def part(self, name: GuaranteeName) -> VocabularyPart:
        mechanism = self.mechanism
        event = mechanism.event(self._sensitivity(name))
        return VocabularyPart(
            epsilon=account(event, self.budget.delta - mechanism.threshold_delta).epsilon,
            delta=self.budget.delta,
            event=event,
            threshold_delta=mechanism.threshold_delta,
            unit=self.unit,
            counting=self.counting,
            words_per_unit=WORDS_PER_UNIT,
            reach=mechanism.reach,
            passes=mechanism.passes,
        )

    def left_of(self, privacy: PrivacySettings) -> PrivacySettings:
        """The budgets that remain for training."""
        tables: dict[str, MechanismSettings] = {}
        for name in self.protect:
            table = privacy.table(name)
            left = total([Bound(table.epsilon or 0, table.delta), Bound(-self.budget.epsilon, -self.budget.delta)])
            changes = {"epsilon": table.epsilon and left.epsilon, "delta": left.delta}
            tables["global_" if name == "global" else name] = table.model_copy(update=changes)
        return privacy.model_copy(update=tables)

    def added_to(self, training: Guarantee, name: GuaranteeName) -> Guarantee:
        """Epsilons add and deltas add, which holds though the training depends on the words."""
        if training.epsilon is None or training.delta is None:
            return training
        part, whole = self.part(name), total([Bound(training.budget or 0, training.delta), self.budget])
        trusts_more = self.counting == "pooled" and not (name == "global" and self.trusts_the_server)
        alone = None if trusts_more or training.epsilon_alone is None else training.epsilon_alone + part.epsilon
        return training.model_copy(
            update={
                "epsilon": training.epsilon + part.epsilon,
                "delta": whole.delta,
                "budget": training.budget and whole.epsilon,
                "vocabulary": part,
                "trusts": TRUSTED_COUNTER if trusts_more else None,
                "epsilon_alone": alone,
            }
        )

    def _sensitivity(self, name: GuaranteeName) -> float:
        if name == "global":
            return 1.0
        # One record can change all of its client's weights, which are never negative.
        return self.clients_per_record * (math.sqrt(2) if self.unit == "client" else 1.0)
