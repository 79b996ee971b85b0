"""Whether a site's policy allows a plan, and with what noise. Nothing here reads a record."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.site.policy import Policy
from fedmeta.privacy.accounting import account
from fedmeta.privacy.calibration import Workload, calibrate_client
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.event import Event
from fedmeta.privacy.lifetime import NO_BOUND, SITE_GUARANTEES, Bound, Bounds, RefusalError, require_within
from fedmeta.privacy.settings import MechanismSettings, PrivacySettings
from fedmeta.privacy.site_ledger import SiteLedger, Study
from fedmeta.protocol.plan import Plan, hash_of_json
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.spec import TaskSpec
from fedmeta.training.plugins.finding import Plugins

_LONGEST_PLAN = 16_384


class Terms(NamedTuple):
    study: Study
    calibration: Calibration


@dataclass(frozen=True)
class PlanReview:
    policy: Policy
    vocabulary: Vocabulary

    def accept(self, plan: Plan, ledger: SiteLedger) -> Terms:
        """The terms of a study whose whole budget is reserved when this returns."""
        terms = self.terms(plan, ledger.studies())
        ledger.reserve(terms.study, self.policy.caps, self.policy.limits.studies)
        return terms

    def terms(self, plan: Plan, accepted: dict[str, Study]) -> Terms:
        """Raises `RefusalError`. Cheap checks come first, and names before whatever would import them."""
        text = plan.model_dump_json()
        if len(text) > _LONGEST_PLAN:
            raise RefusalError(f"the plan has {len(text):,} characters, and the limit is {_LONGEST_PLAN:,}")
        if plan.study is None:
            raise RefusalError("the plan names no study")
        if self.policy.allow.plans is not None and plan.digest() not in self.policy.allow.plans:
            raise RefusalError(f"the plan {plan.digest()} is not in allow.plans")
        task = self._own_task(plan)
        self._check_names(plan, task)
        self._check_sizes(plan, task)
        # A study keeps the size that it was accepted with, or its steps would not be those that were calibrated.
        size = accepted[plan.study].nominal_records if plan.study in accepted else self.policy.data.nominal_records
        calibration, cost = calibrated(text, size)
        require_within([cost], self.policy.demands, "the policy's demand of one study")
        if plan.task_global or plan.local:
            calibration = calibration.with_fixed_work()
        return Terms(Study(plan.study, plan.digest(), text, size, plan.training.max_participations, cost), calibration)

    def task_of(self, plan: Plan) -> TaskSpec:
        return self.plugins.with_code(plan.task)

    @property
    def plugins(self) -> Plugins:
        allow = self.policy.allow
        return Plugins(allowed=(*allow.models, *allow.optimizers, *allow.clipping_rules))

    @cached_property
    def _tokenizer_hash(self) -> str:
        return hash_of_json(self.vocabulary.to_json())

    def _own_task(self, plan: Plan) -> NextWordTask:
        """A token past the plan's vocabulary would fail on some records alone, and so reveal them."""
        task = text_task(plan)
        for what, theirs, ours in (
            ("tokenizer", plan.tokenizer, self._tokenizer_hash),
            ("vocabulary", task.vocabulary, self.vocabulary.size),
            ("unknown token", task.unknown_id, self.vocabulary.unknown_id),
            ("window", task.window, self.policy.data.window),
        ):
            if theirs != ours:
                raise RefusalError(f"the plan's {what} is {theirs!r}, and this site's is {ours!r}")
        return task

    def _check_names(self, plan: Plan, task: NextWordTask) -> None:
        asked = {
            "models": task.model.name,
            "optimizers": plan.training.optimizer,
            "clipping_rules": plan.training.clipping,
        }
        for key, name in asked.items():
            if name is not None and name not in getattr(self.policy.allow, key):
                raise RefusalError(f"{name!r} is not in allow.{key}")

    def _check_sizes(self, plan: Plan, task: NextWordTask) -> None:
        def check(key: str, size: int) -> None:
            if size > (limit := getattr(self.policy.limits, key)):
                raise RefusalError(f"the plan asks for {size:,}, and limits.{key} is {limit:,}")

        for key in ("steps", "batch_size", "windows"):
            check(key, getattr(plan.training, key))
        check("participations", plan.training.max_participations)
        # Counting the parameters of a plugged-in model may have to build it, at whatever size its options say.
        if task.model.options and self.policy.allow.plans is None:
            raise RefusalError("no limit covers model.options, so a plan that has them must be in allow.plans")
        check("width", max(task.model.embedding, task.model.hidden))
        check("layers", task.model.layers)
        check("parameters", self.plugins.with_code(task).count_parameters())


def text_task(plan: Plan) -> NextWordTask:
    """The one task that a site's policy can describe."""
    if not isinstance(plan.task, NextWordTask):
        raise RefusalError(f"the task is {plan.task.kind!r}, and this site holds text")
    return plan.task


@lru_cache(maxsize=8)
def calibrated(plan_json: str, nominal_records: int) -> tuple[Calibration, Bounds]:
    """The site's own noise for a plan, and the most that all of its participations can cost."""
    plan = Plan.model_validate_json(plan_json)
    training = plan.training
    tables = {name: getattr(plan, name) for name in SITE_GUARANTEES if getattr(plan, name) is not None}
    workload = Workload(training.steps, training.batch_size, training.max_participations, adafest=training.adafest)
    calibration = calibrate_client(PrivacySettings(protect=tuple(tables), **tables), workload, nominal_records)
    task_global = _cost(plan.task_global, calibration.task_global_event(training.max_participations))
    local = _cost(plan.local, calibration.local_event(training.max_participations))
    return calibration, {"task_global": local if task_global == NO_BOUND else task_global, "local": local}


def _cost(settings: MechanismSettings | None, event: Event | None) -> Bound:
    if settings is None or event is None or event.noise_multiplier == 0:
        return NO_BOUND
    epsilon = account(event, settings.delta).epsilon
    return Bound(max(epsilon, settings.epsilon or 0), settings.delta) if math.isfinite(epsilon) else NO_BOUND
