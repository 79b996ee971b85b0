"""All that is settled before training: the federation, the plan and the calibrated budgets."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

from torch import Tensor

from fedmeta.data.federation import Federation
from fedmeta.data.loading import load_federation
from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.evaluation.public_model import public_weights
from fedmeta.models.language import LanguageTask
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.calibration import Workload, calibrate_client, calibrate_server
from fedmeta.privacy.guarantees import Guarantees, StudyCost
from fedmeta.protocol.plan import Plan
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


def prepare(scenario: Scenario, federation: Federation | None = None, *, deployed: bool = False) -> Preparation:
    """Raises `InputError` for whatever would make the run impossible. It writes only to the cache of tokens."""
    scenario = scenario.resolved().model_copy(update={"data": scenario.data.resolved()})
    plugins = load_plugins(scenario.client, scenario.simulation.plugin_folder, scenario.model.name)
    federation = federation or federation_of(scenario)
    holdout = Holdout(federation, scenario.evaluation, scenario.data.max_records)
    if not any(holdout.training_size(client) for client in federation.training):
        raise InputError(f"evaluation.records is {scenario.evaluation.records}, which leaves no record to train on")
    task = plugins.with_model(task_of(scenario, federation))
    model = examine_model(scenario, task, federation, plugins)
    budgets = _calibrate(scenario, holdout, deployed)
    scenario, guarantees = with_server_rate(scenario, budgets), budgets.guarantees()
    warnings = (*federation.warnings, *model.warnings, *cautions(scenario, holdout, budgets, guarantees))
    return Preparation(scenario, holdout, Plan.of(scenario, task), model, budgets, guarantees, warnings, plugins)


def affordable_rounds(scenario: Scenario, clients: int) -> int:
    """The rounds that it takes to use every participation of so many clients."""
    cohort = min(scenario.server.cohort, clients * scenario.availability.online)
    return math.ceil(clients * scenario.client.max_participations / cohort)


def _calibrate(scenario: Scenario, holdout: Holdout, deployed: bool) -> Budgets:
    client, server, privacy = scenario.client, scenario.server, scenario.privacy
    roster = holdout.federation.training
    if server.quorum is not None and server.quorum > len(roster):
        raise InputError(f"server.quorum is {server.quorum}, and only {len(roster)} clients train")
    sizes_are_actual = client.nominal_records == "actual"
    workload = Workload(
        client.steps, client.batch_size, client.max_participations, round_rates=sizes_are_actual, adafest=client.adafest
    )
    allowance_for = cache(partial(calibrate_client, privacy, workload))

    affordable = affordable_rounds(scenario, len(roster))
    if "global" in privacy.protect:
        # Stopping when the clients are spent would reveal who was sampled, so every planned round runs.
        rounds = server.rounds or affordable
        # A round that misses its quorum shows in the model, and a deployment's traffic shows who was chosen.
        secret = server.quorum is None and not deployed
        cohorts = calibrate_server(privacy.global_, len(roster), server.cohort, rounds, secret_cohorts=secret)
    else:
        rounds, cohorts = min(server.rounds or affordable, affordable), None
    return Budgets(
        settings=privacy,
        allowances={name: allowance_for(size) for name, size in _nominal_sizes(scenario, holdout).items()},
        participations=client.max_participations,
        rounds=rounds,
        cohorts=cohorts,
        positions_are_public=sizes_are_actual or scenario.data.max_records is not None,
        seeded=scenario.seed is not None,
    )


def _nominal_sizes(scenario: Scenario, holdout: Holdout) -> dict[str, int]:
    nominal, roster = scenario.client.nominal_records, holdout.federation.training
    if isinstance(nominal, int):
        return dict.fromkeys(roster, nominal)
    if nominal == "actual":
        return {client: max(1, holdout.training_size(client)) for client in roster}
    if missing := sorted(set(roster) - set(nominal)):
        raise InputError(
            f"client.nominal_records has no size for {len(missing)} of the training clients, "
            f"such as {', '.join(map(repr, missing[:5]))}"
        )
    return {client: nominal[client] for client in roster}
