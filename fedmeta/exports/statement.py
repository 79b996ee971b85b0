"""What a model's provenance guarantees, in plain words."""

from collections.abc import Iterator, Sequence

from fedmeta.privacy.composition import compose, cost_for
from fedmeta.privacy.guarantees import Ancestor, Cost
from fedmeta.privacy.provenance import Provenance
from fedmeta.report.wording import GuaranteeRow, counted, guarantee_rows


class Statement:
    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance
        *self._earlier, self._run = provenance.ancestors
        self.total = self._with_earlier(self._run)
        """What a run that starts from the model is charged. A trial costs its whole study."""
        self._alone = self._run.alone and self._with_earlier(self._run.alone)

    def rows(self) -> list[GuaranteeRow]:
        return self._rows(self.total)

    def rows_of_trial(self) -> list[GuaranteeRow]:
        """Empty unless the trial has a guarantee that its study lacks."""
        return self._rows(self._alone) if self._alone and self._alone.is_bounded else []

    def remarks(self) -> Iterator[str]:
        run, totals = self._run, [each for cost in (self.total, self._alone) if cost for _, each in cost.items()]
        if run.record:
            yield f"A record is {run.record}."
        if run.units:
            yield f"Clients are told apart by: {run.units.client}."
        yield from dict.fromkeys(f"Shared noise assumes this. {each.assumes}" for each in totals if each.assumes)
        yield from dict.fromkeys(each.trusts for each in totals if each.trusts)
        if run.is_free:
            yield "Its run trained on public clients alone, whom no guarantee covers."
        elif run.trials > 1:
            yield f"The model is one of {run.trials:,} trials on the same clients, and the first table counts them all."
        if runs := _paid_runs(self._earlier):
            yield f"The figures include {counted(runs, 'earlier run')} behind the weights or the tokenizer."
        for key in self._provenance.declared_public:
            yield f"A file given as {key} was declared public. Whatever it was made from is outside every guarantee."
        public = max(each.public_clients for each in self._provenance.ancestors)
        at_least = f" (at least {counted(public, 'public client')})" if public else ""
        yield (
            f"Outside every guarantee: who is on the roster, the public data{at_least}, and any held-out clients whose "
            "scores chose the model or its settings."
        )

    def _with_earlier(self, own: Cost) -> Cost:
        return compose([*(cost_for(self._run.units, each) for each in self._earlier), own])

    def _rows(self, cost: Cost) -> list[GuaranteeRow]:
        return guarantee_rows(cost, self._run.record or "as its run defined it")


def _paid_runs(ancestors: Sequence[Ancestor]) -> int:
    return sum(each.trials for each in ancestors if not each.is_free)
