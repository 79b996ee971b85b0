"""All that is settled before training: the federation, the plan and the calibrated budgets."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from fedmeta.data.federation import Federation
from fedmeta.data.loading import load_federation
from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.evaluation.public_model import public_weights
from fedmeta.models.language import LanguageTask
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.guarantees import Guarantees, StudyCost
from fedmeta.protocol.plan import Plan
from fedmeta.runs.budgeting import calibrate_budgets
from fedmeta.runs.cautions import cautions
from fedmeta.runs.examination import Examination, examine_model
from fedmeta.runs.server_rate import with_server_rate
from fedmeta.runs.tasks import task_of
from fedmeta.scenario.schema import Scenario
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.plugins.loading import load_plugins


@dataclass(frozen=True)
class Preparation:
    scenario: Scenario
    holdout: Holdout
    plan: Plan
    model: Examination
    budgets: Budgets
    guarantees: Guarantees
    warnings: tuple[str, ...]
    plugins: Plugins

    @property
    def parameters(self) -> int:
        return self.model.parameters

    @property
    def federation(self) -> Federation:
        return self.holdout.federation

    @property
    def is_deployed(self) -> bool:
        return self.plan.study is not None

    def in_study(self, cost: StudyCost) -> Self:
        """As one of several runs, whose `privacy.json` repeats what they all cost."""
        return replace(self, guarantees=self.guarantees.model_copy(update={"study": cost}))

    def start(self) -> Tensor | None:
        """The first weights, unless they are drawn. A warm start is trained here."""
        if not self.scenario.model.warm_start:
            return self.model.start
        assert isinstance(self.plan.task, LanguageTask)
        assert self.federation.public_text is not None
        return public_weights(self.plan.task, self.federation.public_text.windows)


def federation_of(scenario: Scenario) -> Federation:
    return load_federation(
        scenario.data,
        protected=bool(scenario.privacy.protect),
        hold_out_clients=scenario.evaluation.holdout == "clients",
    )


def prepare(
    scenario: Scenario,
    federation: Federation | None = None,
    *,
    deployed: bool = False,
    expected_records: int | None = None,
) -> Preparation:
    """Raises `InputError` for whatever would make the run impossible. It writes only to the cache of tokens.

    Where sites declare the nominal sizes, `expected_records` is the one that the coordinator planned for.
    """
    scenario = scenario.resolved().model_copy(update={"data": scenario.data.resolved()})
    plugins = load_plugins(scenario.client, scenario.simulation.plugin_folder, scenario.model.name)
    federation = federation or federation_of(scenario)
    holdout = Holdout(federation, scenario.evaluation, scenario.data.max_records)
    if not any(holdout.training_size(client) for client in federation.training):
        raise InputError(f"evaluation.records is {scenario.evaluation.records}, which leaves no record to train on")
    task = plugins.with_model(task_of(scenario, federation))
    model = examine_model(scenario, task, federation, plugins)
    budgets = calibrate_budgets(scenario, holdout, deployed, expected_records)
    scenario, guarantees = with_server_rate(scenario, budgets), budgets.guarantees()
    warnings = (*federation.warnings, *model.warnings, *cautions(scenario, holdout, budgets, guarantees))
    return Preparation(scenario, holdout, Plan.of(scenario, task), model, budgets, guarantees, warnings, plugins)
