"""What a model or a tokenizer descends from, and what a run's guarantees are with that counted."""

from collections.abc import Iterable
from typing import Literal, Self

from fedmeta.privacy.composition import compose, cost_for
from fedmeta.privacy.guarantees import (
    Ancestor,
    Cost,
    Guarantee,
    Guarantees,
    Input,
    OwnPart,
    Published,
    Reason,
    StudyCost,
    Total,
    Units,
)


class Provenance(Published):
    """Published inside the file, so it holds no seed and no hash of private data."""

    version: Literal[1] = 1
    ancestors: tuple[Ancestor, ...]
    reasons: tuple[Reason, ...]
    """Why the file is not publishable."""
    declared_public: tuple[Input, ...] = ()

    @classmethod
    def of(cls, *ancestors: Ancestor, reasons: Iterable[Reason] = ()) -> Self:
        return cls(ancestors=ancestors, reasons=tuple(reasons))

    @classmethod
    def merged(cls, parts: Iterable["Provenance"]) -> Self:
        """With each ancestor once."""
        parts = list(parts)
        ancestors = {each.id or each: each for part in parts for each in part.ancestors}
        return cls(
            ancestors=tuple(each for each in ancestors.values() if each.part_of not in ancestors),
            reasons=tuple(dict.fromkeys(each for part in parts for each in part.reasons)),
            declared_public=tuple(dict.fromkeys(each for part in parts for each in part.declared_public)),
        )

    def with_reasons(self, *reasons: Reason) -> Self:
        return self.model_copy(update={"reasons": tuple(dict.fromkeys((*self.reasons, *reasons)))})


UNKNOWN = Provenance.of(Ancestor(trials=1), reasons=["unknown_origin"])
UNPROTECTED = Provenance.of(Ancestor(trials=1), reasons=["no_guarantee"])


class Lineage(Published):
    """All that a run's statement needs besides its own mechanisms. It is fixed when the run begins."""

    version: Literal[1] = 1
    id: str
    """The trials of a study share one."""
    record: str | None
    units: Units | None
    public_clients: int
    inherited: Provenance
    """Of the first weights and the tokenizer, with the reasons that the settings give."""
    tokenizer: Provenance
    study: StudyCost | None = None
    """The trials' own parts, added up."""
    sets_validation_aside: bool = True
    """False for a run that was begun before the earliest records were kept for validation."""

    def with_reasons(self, *reasons: Reason) -> Self:
        return self.model_copy(update={"inherited": self.inherited.with_reasons(*reasons)})

    def state(self, own: Guarantees) -> Guarantees:
        """`own` is what the run's mechanisms give alone."""
        ancestors, total = self.inherited.ancestors, self._with_ancestors(own)
        reasons: list[Reason] = ["seeded"] if own.noise == "seeded" else []
        if not total.is_bounded:
            reasons.append("no_guarantee")
            if compose([*ancestors, own]).is_bounded:
                reasons.append("other_unit")
        facts = {
            "version": 2,
            "reasons": tuple(dict.fromkeys((*reasons, *self.inherited.reasons))),
            "record": self.record,
            "public_clients": self.public_clients,
            "ancestors": tuple(map(_as_stated, ancestors)),
            "declared_public": self.inherited.declared_public,
            "study": self.study_total,
        }
        if ancestors:
            facts |= {field: _composed(getattr(own, field), each) for field, each in total}
        return own.model_copy(update=facts)

    @property
    def study_total(self) -> StudyCost | None:
        return self.study and StudyCost(trials=self.study.trials, **dict(self._with_ancestors(self.study)))

    def as_ancestor(self, own: Guarantees) -> Ancestor:
        """A trial was chosen from its study, and so costs all of it."""
        study = self.study
        return Ancestor(
            id=self.id,
            trials=study.trials if study else 1,
            noise=own.noise,
            record=self.record,
            units=self.units,
            public_clients=self.public_clients,
            alone=compose([own]) if study and not study.is_bounded else None,
            **dict(compose([study or own])),
        )

    def of_model(self, own: Guarantees) -> Provenance:
        newest = self.as_ancestor(own)
        if own.noise == "seeded":  # A random id would make two runs with one seed differ.
            newest = newest.model_copy(update={"id": None})
        update = {"ancestors": (*self.inherited.ancestors, newest), "reasons": self.state(own).reasons}
        return self.inherited.model_copy(update=update)

    def vocabulary_as_ancestor(self, own: Guarantees) -> Ancestor:
        """The run's private vocabulary alone."""
        cost = Cost.model_validate({name: _of_vocabulary(each) for name, each in own.items()})
        # A random id would make two runs with one seed differ.
        ids = {"id": f"{self.id}-words", "part_of": self.id} if own.noise == "secret" else {"id": None}
        return self.as_ancestor(own).model_copy(update={**dict(cost), **ids})

    def of_tokenizer(self, own: Guarantees, *, has_private_words: bool) -> Provenance:
        if not has_private_words:
            return self.tokenizer
        model = self.of_model(own)
        if self.study:  # Its trial was chosen by the scores of all the trials' models.
            return model
        return model.model_copy(update={"ancestors": (*self.inherited.ancestors, self.vocabulary_as_ancestor(own))})

    def _with_ancestors(self, own: Guarantees | Cost) -> Cost:
        return compose([*(cost_for(self.units, each) for each in self.inherited.ancestors), own])


def _of_vocabulary(guarantee: Guarantee) -> Total:
    if (part := guarantee.vocabulary) is None:
        return Total()
    return Total(epsilon=part.epsilon, delta=part.delta, neighbours=guarantee.neighbours, trusts=guarantee.trusts)


def _as_stated(ancestor: Ancestor) -> Ancestor:
    """`privacy.json` is always publishable, and an id may be a hash of weights that no secret noise protects."""
    is_protected = ancestor.noise == "secret" and ancestor.is_bounded
    return ancestor if is_protected else ancestor.model_copy(update={"id": None})


def _composed(own: Guarantee, total: Total) -> Guarantee:
    part = OwnPart(**{field: getattr(own, field) for field in OwnPart.model_fields})
    return own.model_copy(update={**dict(total), "basis": "none" if total.epsilon is None else own.basis, "own": part})
