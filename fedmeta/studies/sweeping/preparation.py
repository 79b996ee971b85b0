"""Checks and calibrates every trial before any trains, and adds up what they cost."""

from collections import defaultdict
from typing import Any

from fedmeta.data.digest import digest
from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.runs.execution import require_machine
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.identity import read_lineage, sets_validation_aside, sweep_id
from fedmeta.runs.lineage.tracing import trace
from fedmeta.runs.model_check import require_room_to_tune
from fedmeta.runs.preparation import Preparation, prepare
from fedmeta.runs.resumption import federation_as_begun
from fedmeta.runs.schedule import with_warm_start
from fedmeta.runs.vocabulary.budget import counting_of
from fedmeta.scenario.schema import Scenario
from fedmeta.studies import enrolment
from fedmeta.studies.sweeping.design import Design, Trial, describe
from fedmeta.studies.sweeping.folder import SweepFolder
from fedmeta.studies.sweeping.public import public_federation

# These change how records are read, and neither what they are nor whose.
_READING_KEYS = {"vocabulary", "private_vocabulary", "window", "tokenizer", "public", "max_records"}
# A pretrained model or a classifier has its own defaults for these. A trial keeps its first automatic rate by itself.
_FITTED: dict[str, Any] = {
    "model": {"warm_start"},
    "client": {"batch_size", "max_participations"},
    "server": {"cohort", "rounds", "optimizer", "betas"},
    "evaluation": {"passes", "batch_size"},
}


class PreparedTrials:
    """Raises `InputError` for whatever would make a trial impossible."""

    def __init__(self, design: Design, folder: RunFolder, workers: int | None, *, goes_on: bool) -> None:
        self._workers = workers
        self._sets_validation_aside = not goes_on or sets_validation_aside(folder)
        self._design, self._is_free = design, design.settings.clients == "public"
        self._begun: dict[tuple[object, ...], list[RunFolder]] = defaultdict(list)
        """The trials' folders, by what their vocabulary is built from."""
        for trial in design.trials if goes_on else ():
            self._begun[_vocabulary_key(design.scenario_of(trial))].append(SweepFolder(folder.path).trial(trial))
        self._federations: dict[tuple[object, ...], tuple[Federation, Federation]] = {}
        """The whole one, and the part that the trials read."""
        self._any_shares = any(design.scenario_of(trial).privacy.secure_aggregation for trial in design.trials)
        self.rounds: dict[int, int] = {}
        """The planned rounds, by trial number."""
        trials, origins, populations = [], [], set()
        warnings: dict[str, None] = {}
        for trial in design.trials:
            preparation = self._prepare(trial)
            scenario, federation = preparation.scenario, preparation.federation
            self.rounds[trial.number] = preparation.budgets.rounds
            trials.append(enrolment.TrialFacts(preparation))
            origins.append(_origin(scenario, federation))
            warnings |= dict.fromkeys(preparation.warnings)
            records = scenario.data.model_dump_json(exclude=_READING_KEYS)
            populations.add((records, federation.public, federation.validation))
        self.task = preparation.plan.task
        self.pretrained = tuple(dict.fromkeys(each.own.pretrained for each in trials if each.own.pretrained))
        vocabularies = {whole.vocabulary for whole, _ in self._federations.values()}
        self.mixes_tokenizers = len({each.to_json() for each in vocabularies if each}) > 1
        self.fingerprint = digest(origins)
        """Of each trial's data and resolved defaults, which the scenario's own settings do not show."""
        self.warnings = [] if self._is_free else list(warnings)
        # Protocol A picks its later rates from earlier results, but no epsilon depends on a rate.
        self.enrolment = enrolment.Enrolment(
            sweep_id(folder.path),
            trials,
            picks_winner=True,
            is_free=self._is_free,
            alike=len(populations) == 1,
            begun_with=read_lineage(folder) if goes_on else None,
        )
        if self.enrolment.trains_on_scored_data and not goes_on:
            raise InputError(
                "sweep.grid cannot change data.validation_fraction, nor another key that decides which clients or "
                "records are held out: those that score one trial would train another"
            )
        if len(populations) > 1 and not self._is_free:
            self.warnings.append(
                "The grid changes the data, or which clients are public or held out, so the trials share no "
                "guarantee, and none of them is publishable."
            )

    def preparation_of(self, trial: Trial) -> Preparation:
        """With the whole sweep's cost. Calibration is cached, so this costs less than keeping every trial's."""
        return self.enrolment.enrolled(self._prepare(trial))

    def _prepare(self, trial: Trial) -> Preparation:
        scenario = self._design.scenario_of(trial)
        try:
            require_machine(scenario.simulation)
            scenario = self._with_workers(_started_cold(scenario) if self._is_free else scenario)
            whole, federation = self._federation(scenario)
            if self._any_shares:
                # Shared noise starts warm by default, and so then must its rivals.
                scenario = scenario.model_copy(update={"model": with_warm_start(scenario.model, federation)})
            preparation = prepare(scenario, federation, sets_validation_aside=self._sets_validation_aside)
            require_room_to_tune(preparation.plan.task, preparation.parameters, scenario.simulation)
            _require_a_score(preparation)
        except InputError as error:
            values = describe(self._design.values_of(trial.setting))
            raise InputError(f"in the trial with {values}: {error}" if values else str(error)) from None
        if not self._is_free:
            return preparation
        # In a federation of their own, the public clients are in other groups.
        lineage = trace(
            scenario.data,
            scenario.model.weights,
            whole,
            base=preparation.plan.task.base,
            deployed=False,
            sets_validation_aside=self._sets_validation_aside,
        )
        return preparation.with_lineage(lineage, None)

    def _with_workers(self, scenario: Scenario) -> Scenario:
        """The memory that a pretrained model needs goes by the workers that really start."""
        if not scenario.model.is_pretrained or scenario.simulation.address is not None:
            return scenario
        simulation = scenario.simulation.model_copy(update={"workers": self._workers})
        return scenario.model_copy(update={"simulation": simulation})

    def _federation(self, scenario: Scenario) -> tuple[Federation, Federation]:
        if counting_of(scenario, deployed=False) and self._is_free:
            raise InputError('sweep.clients = "public" spends no budget, and data.private_vocabulary needs some')
        key = _federation_key(scenario)
        if key not in self._federations:
            federation = whole = federation_as_begun(scenario, self._begun[_vocabulary_key(scenario)])
            if self._is_free:
                federation = public_federation(whole, hold_out_clients=scenario.evaluation.holdout == "clients")
            self._federations[key] = whole, federation
        return self._federations[key]


def _started_cold(scenario: Scenario) -> Scenario:
    """Whatever the defaults of shared noise or of a pretrained model are."""
    if scenario.model.warm_start is True:
        raise InputError('sweep.clients = "public" would score clients that model.warm_start has trained on')
    return scenario.model_copy(update={"model": scenario.model.model_copy(update={"warm_start": False})})


def _origin(scenario: Scenario, federation: Federation) -> tuple[object, ...]:
    fitted = [scenario.model_dump_json(include=_FITTED)] if scenario.takes_adam_steps else []
    return scenario.client.learning_rate, federation.fingerprint, *fitted


def _federation_key(scenario: Scenario) -> tuple[object, ...]:
    """A pretrained model brings its tokenizer, and keeps the public text only for a warm start."""
    model, tables = scenario.resolved_model, (scenario.task, scenario.resolved_data)
    base = model.pretrained and (model.pretrained, model.warm_start)
    return *(each.model_dump_json() for each in tables), base, bool(scenario.privacy.protect)


def _vocabulary_key(scenario: Scenario) -> tuple[object, ...]:
    data = scenario.data
    reads_private_text = data.lacks_public_text and not scenario.privacy.protect
    return data.model_dump_json(exclude={"window", "max_records"}), reads_private_text, scenario.model.pretrained


def _require_a_score(preparation: Preparation) -> None:
    evaluation = preparation.scenario.evaluation
    if not evaluation.clients:
        raise InputError("evaluation.clients is 0, and a sweep needs scores to select by")
    if not preparation.holdout.scored_group:
        raise InputError(
            "a sweep is scored on validation clients, and there are none; raise data.validation_fraction, "
            'or set evaluation.holdout = "records"'
        )
