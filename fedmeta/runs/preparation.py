"""All that is settled before training: the federation, the plan and the calibrated budgets."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.evaluation.public_model import public_weights
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.guarantees import (
    ALWAYS_OUTSIDE,
    PRETRAINING_DATA,
    STOPPING_CLIENTS,
    DataTotal,
    Guarantees,
    PretrainedModel,
)
from fedmeta.privacy.provenance import Lineage, Provenance
from fedmeta.protocol.plan import Plan
from fedmeta.report.stored import require_free_names
from fedmeta.runs.budgeting import calibrate_budgets, nominal_sizes
from fedmeta.runs.cautions import cautions
from fedmeta.runs.lineage.spending import Account
from fedmeta.runs.lineage.tracing import trace
from fedmeta.runs.model_check import ModelCheck, check_model
from fedmeta.runs.schedule import with_schedule
from fedmeta.runs.server_rate import with_server_rate
from fedmeta.runs.tasks import federation_of, task_of
from fedmeta.runs.vocabulary.budget import counting_of
from fedmeta.runs.whitening import with_whitening
from fedmeta.scenario.schema import Scenario
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.plugins.loading import load_plugins


@dataclass(frozen=True)
class Preparation:
    scenario: Scenario
    holdout: Holdout
    plan: Plan
    model: ModelCheck
    budgets: Budgets
    guarantees: Guarantees
    """With what the run inherits. `guarantees.own()` has the figures of its own mechanisms."""
    warnings: tuple[str, ...]
    plugins: Plugins
    lineage: Lineage
    has_automatic_rate: bool
    """Whether the server's learning rate was derived, and not given."""

    @property
    def parameters(self) -> int:
        return self.model.parameters

    @property
    def federation(self) -> Federation:
        return self.holdout.federation

    @property
    def is_deployed(self) -> bool:
        return self.plan.study is not None

    @property
    def provenance(self) -> Provenance:
        """What the run's model says of where it came from."""
        return self.lineage.of_model(self.guarantees.own())

    @property
    def tokenizer_provenance(self) -> Provenance:
        return self.lineage.of_tokenizer(self.guarantees.own(), has_private_words=self.budgets.vocabulary is not None)

    def with_lineage(self, lineage: Lineage, all_runs: DataTotal | None) -> Self:
        guarantees = lineage.state(self.guarantees.own()).model_copy(update={"all_runs": all_runs})
        holdout = replace(self.holdout, sets_validation_aside=lineage.sets_validation_aside)
        return replace(self, lineage=lineage, guarantees=guarantees, holdout=holdout)

    def start(self) -> Tensor | None:
        """The first weights, unless they are drawn. A warm start is trained here."""
        if not self.scenario.model.warm_start:
            return self.model.start
        assert self.federation.public_text is not None
        return public_weights(self.plan.task, self.federation.public_text.windows)


def with_forecast(preparation: Preparation, account: Account) -> Preparation:
    """With what the data's ledger has to say of this run, were it to begin now."""
    lineage = preparation.lineage
    if account.would_train_on_selecting_data(preparation.holdout.never_trained(preparation.scenario.data)):
        lineage = lineage.with_reasons("selecting_data_trains")
    run = lineage.as_ancestor(preparation.guarantees.own())
    return preparation.with_lineage(lineage, account.forecast([run], lineage))


def prepare(
    scenario: Scenario,
    federation: Federation | None = None,
    *,
    deployed: bool = False,
    expected_records: int | None = None,
    sets_validation_aside: bool = True,
) -> Preparation:
    """Raises `InputError` for whatever would make the run impossible. It writes only to the cache of tokens.

    Where sites declare the nominal sizes, `expected_records` is the one that the coordinator planned for.
    A private vocabulary is not drawn here, so the model is planned at its largest.
    """
    scenario = scenario.resolved()
    counting_of(scenario, deployed=deployed)  # Its refusals come before any data is read.
    plugins = load_plugins(scenario.client, scenario.simulation.plugin_folder, scenario.model.name, scenario.task.name)
    federation = federation or federation_of(scenario)
    holdout = Holdout(federation, scenario.evaluation, scenario.data.max_records, sets_validation_aside)
    if not any(holdout.training_size(client) for client in federation.training):
        raise InputError(
            f"evaluation.records is {scenario.evaluation.records}, and each client holds back that many for validation "
            "and as many for testing, which leaves no record to train on"
        )
    if federation.infers_date_order and "local" in scenario.privacy.protect and holdout.goes_by_order:
        raise InputError(
            'set data.time_format, such as "%d/%m/%Y": the order decides which records train, and under local privacy '
            "one client's dates may not decide how another's are read"
        )
    if scenario.privacy.secure_aggregation or scenario.takes_adam_steps:
        scenario = with_schedule(scenario, federation, nominal_sizes(scenario, holdout), expected_records)
    scenario = with_whitening(scenario, federation)
    task = task_of(scenario, federation)
    if base := task.base:
        plugins = replace(plugins, bases=((base.digest, base.source),))
    task = plugins.with_code(task)
    require_free_names(task.measures)
    model = check_model(task, scenario.model, scenario.client, scenario.simulation.gradients, federation, plugins)
    budgets = calibrate_budgets(scenario, holdout, deployed, expected_records)
    is_automatic = scenario.server.learning_rate == "auto"
    scenario, own = with_server_rate(scenario, budgets, model.parameters), budgets.guarantees()
    if scenario.server.early_stopping:
        own = own.model_copy(update={"outside_every_guarantee": (*ALWAYS_OUTSIDE, STOPPING_CLIENTS)})
    if base:
        named = PretrainedModel(**base.model_dump())
        outside = (*own.outside_every_guarantee, PRETRAINING_DATA)
        own = own.model_copy(update={"pretrained": named, "outside_every_guarantee": outside})
    warnings = (*federation.warnings, *model.warnings, *cautions(scenario, holdout, budgets, own))
    lineage = trace(
        scenario.data,
        scenario.model.weights,
        federation,
        base=base,
        deployed=deployed,
        sets_validation_aside=sets_validation_aside,
    )
    plan, guarantees = Plan.of(task, scenario.client, budgets.settings, budgets.sharing), lineage.state(own)
    return Preparation(scenario, holdout, plan, model, budgets, guarantees, warnings, plugins, lineage, is_automatic)
