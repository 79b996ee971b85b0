"""Checks and calibrates every trial before any trains, and adds up what they cost."""

from fedmeta.data.digest import digest
from fedmeta.data.federation import Federation
from fedmeta.errors import InputError
from fedmeta.privacy.composition import study_cost
from fedmeta.privacy.guarantees import Guarantees, StudyCost, Total
from fedmeta.runs.execution import require_machine
from fedmeta.runs.preparation import Preparation, federation_of, prepare
from fedmeta.scenario.schema import Scenario
from fedmeta.studies.sweeping.design import Design, Trial, describe
from fedmeta.studies.sweeping.public import public_federation

# These change how records are read, and neither what they are nor whose.
_READING_KEYS = {"vocabulary", "window", "tokenizer", "public", "max_records"}


class Admission:
    """Raises `InputError` for whatever would make a trial impossible."""

    def __init__(self, design: Design) -> None:
        self._design, self._is_free = design, design.settings.clients == "public"
        self._federations: dict[tuple[str, bool], Federation] = {}
        self.rounds: dict[int, int] = {}
        """The planned rounds, by trial number."""
        guarantees, origins, populations = [], [], set()
        warnings: dict[str, None] = {}
        for trial in design.trials:
            preparation = self._prepare(trial)
            scenario, federation = preparation.scenario, preparation.federation
            self.rounds[trial.number] = preparation.budgets.rounds
            guarantees.append(preparation.guarantees)
            origins.append((scenario.client.learning_rate, federation.fingerprint))
            warnings |= dict.fromkeys(preparation.warnings)
            records = scenario.data.model_dump_json(exclude=_READING_KEYS)
            populations.add((records, federation.public, federation.validation))
        self.task = preparation.plan.task
        self.fingerprint = digest(origins)
        """Of each trial's data and resolved rate, which the scenario's own settings do not show."""
        self.warnings = [] if self._is_free else list(warnings)
        self.cost = self._cost(guarantees, alike=len(populations) == 1)

    def preparation_of(self, trial: Trial) -> Preparation:
        """With the whole sweep's cost. Calibration is cached, so this costs less than keeping every trial's."""
        return self._prepare(trial).in_study(self.cost)

    def _prepare(self, trial: Trial) -> Preparation:
        scenario = self._design.scenario_of(trial)
        try:
            require_machine(scenario)
            preparation = prepare(scenario, self._federation(scenario))
            _require_a_score(preparation)
        except InputError as error:
            values = describe(self._design.values_of(trial.setting))
            raise InputError(f"in the trial with {values}: {error}" if values else str(error)) from None
        return preparation

    def _federation(self, scenario: Scenario) -> Federation:
        if self._is_free and scenario.model.warm_start:
            raise InputError('sweep.clients = "public" would score clients that model.warm_start has trained on')
        key = (scenario.data.model_dump_json(), bool(scenario.privacy.protect))
        if key not in self._federations:
            federation = federation_of(scenario)
            if self._is_free:
                federation = public_federation(federation, hold_out_clients=scenario.evaluation.holdout == "clients")
            self._federations[key] = federation
        return self._federations[key]

    def _cost(self, guarantees: list[Guarantees], *, alike: bool) -> StudyCost:
        """Protocol A picks its later rates from earlier results, but no epsilon depends on a rate."""
        if self._is_free:
            record = Total(epsilon=0, delta=0, neighbours="record_added_or_removed")
            client = Total(epsilon=0, delta=0, neighbours="client_data_replaced")
            return StudyCost(trials=len(guarantees), task_global=record, local=client, global_=client)
        if not alike:
            self.warnings.append(
                "The grid changes the data, or which clients are public or held out, so the trials share no "
                "guarantee. Each one's own holds for it alone."
            )
            return StudyCost(trials=len(guarantees), task_global=Total(), local=Total(), global_=Total())
        return study_cost(guarantees)


def _require_a_score(preparation: Preparation) -> None:
    evaluation = preparation.scenario.evaluation
    if not evaluation.clients:
        raise InputError("evaluation.clients is 0, and a sweep needs scores to select by")
    if not preparation.holdout.scored_group:
        raise InputError(
            "a sweep is scored on validation clients, and there are none; raise data.validation_fraction, "
            'or set evaluation.holdout = "records"'
        )
