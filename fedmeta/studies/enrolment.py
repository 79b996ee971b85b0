"""What the trials of a comparison or a sweep share: one id, one cost, and their entry in the data's ledger."""

from pathlib import Path

from fedmeta.evaluation.holdout import HeldOut
from fedmeta.privacy.composition import FREE, study_cost
from fedmeta.privacy.guarantees import DataTotal, Guarantees, StudyCost
from fedmeta.privacy.provenance import Lineage, Provenance
from fedmeta.runs.lineage.spending import Account
from fedmeta.runs.preparation import Preparation
from fedmeta.runs.tasks import reading_of
from fedmeta.runs.validation import part_that_stops


class TrialFacts:
    """The little of a preparation that a study needs of every trial at once."""

    def __init__(self, preparation: Preparation) -> None:
        self.own: Guarantees = preparation.guarantees.own()
        self.lineage: Lineage = preparation.lineage
        self.reading, data = reading_of(preparation.scenario), preparation.scenario.data
        self.stops_on = part_that_stops(preparation.scenario, preparation.holdout)
        self.scored: HeldOut = self.stops_on or preparation.holdout.scored_part(data)
        self.never_trained: HeldOut = preparation.holdout.never_trained(data)


class Enrolment:
    """The winner depends on every trial, so each inherits what any of them starts from."""

    def __init__(
        self,
        id_: str,
        trials: list[TrialFacts],
        *,
        picks_winner: bool,
        is_free: bool = False,
        alike: bool = True,
        begun_with: Lineage | None = None,
    ) -> None:
        """Free trials read public clients alone. Trials that are not `alike` protect different people."""
        self._trials = [] if is_free else trials
        self._account = Account(each.reading for each in trials)
        self._selects_on = HeldOut(*map(max, zip(*(each.scored for each in trials), strict=True)))
        if is_free:
            cost = StudyCost(trials=len(trials), **dict(FREE))
        else:
            cost = study_cost([each.own for each in trials]) if alike else StudyCost(trials=len(trials))
        inherited = Provenance.merged(
            each.inherited for each in (begun_with, *(trial.lineage for trial in trials)) if each
        )
        self.trains_on_scored_data = not all(each.never_trained.covers(self._selects_on) for each in self._trials)
        total = trials[0].lineage.model_copy(update={"inherited": inherited, "study": cost}).study_total
        if picks_winner and (self.trains_on_scored_data or not (total and total.is_bounded)):
            inherited = inherited.with_reasons("uncovered_selection")
        if any(map(self._account.would_train_on_selecting_data, {each.never_trained for each in self._trials})):
            inherited = inherited.with_reasons("selecting_data_trains")
        self._shared = {"id": id_, "inherited": inherited, "study": cost}
        self.lineage = trials[0].lineage.model_copy(update=self._shared)
        self.reasons = self.lineage.state(trials[0].own).reasons
        self.all_runs: DataTotal | None = None

    @property
    def cost(self) -> StudyCost:
        """Of all the trials and their ancestors."""
        assert self.lineage.study_total is not None
        return self.lineage.study_total

    def enter(self, folder: Path) -> None:
        """Before any trial is charged. Doing it again changes nothing."""
        runs = [each.lineage.model_copy(update={"id": self.lineage.id}).as_ancestor(each.own) for each in self._trials]
        selects = len(runs) > 1 or any(each.stops_on for each in self._trials)
        selected_on = self._selects_on if selects else None
        self.all_runs = self._account.enter(runs, self.lineage, folder, selected_on)

    def read_total(self) -> DataTotal | None:
        self.all_runs = self._account.read_total(self.lineage.units)
        return self.all_runs

    def enrolled(self, preparation: Preparation) -> Preparation:
        return preparation.with_lineage(preparation.lineage.model_copy(update=self._shared), self.all_runs)
