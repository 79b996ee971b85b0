"""A site's own noise for a plan, and what the plan costs it."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fedmeta.deploy.site.policy import Policy
from fedmeta.privacy.accounting import account
from fedmeta.privacy.calibration import Workload, calibrate_client
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.event import Event
from fedmeta.privacy.lifetime import NO_BOUND, SITE_GUARANTEES, Basis, Bound, Bounds, SiteGuarantee, total
from fedmeta.privacy.settings import MechanismSettings, PrivacySettings
from fedmeta.privacy.site_ledger import Study
from fedmeta.privacy.vocabulary import VocabularyNoise
from fedmeta.protocol.plan import Plan


class Cost(NamedTuple):
    """Of all of a study's participations."""

    event: Event
    bound: Bound


@lru_cache(maxsize=16)
def calibrated(plan_json: str, nominal_records: int, basis: Basis = "alone") -> tuple[Calibration, Bounds]:
    """The noise, which is the same on either basis, and the most that the whole study can cost."""
    plan = Plan.model_validate_json(plan_json)
    training = plan.training
    tables = {name: getattr(plan, name) for name in SITE_GUARANTEES if getattr(plan, name) is not None}
    workload = Workload(
        training.steps, training.batch_size, training.max_participations, adafest=training.adafest, sharing=plan.sharing
    )
    calibration = calibrate_client(PrivacySettings(protect=tuple(tables), **tables), workload, nominal_records)
    costs = costs_of(plan, calibration, basis)
    bounds = {name: cost.bound if cost else NO_BOUND for name, cost in costs.items()}
    if (words := vocabulary_noise_of(plan)) and costs["task_global"]:
        bounds["task_global"] = total([bounds["task_global"], words.budget])
    return calibration, bounds


def vocabulary_noise_of(plan: Plan) -> VocabularyNoise | None:
    request = plan.private_vocabulary
    return None if request is None else VocabularyNoise(Bound(request.epsilon, request.delta))


def costs_of(plan: Plan, calibration: Calibration, basis: Basis) -> dict[SiteGuarantee, Cost | None]:
    participations = plan.training.max_participations
    task_global = _cost(plan.task_global, calibration.task_global_event(participations))
    local = _cost(plan.local, calibration.local_event(participations))
    if plan.sharing and (shared := calibration.shared):
        event = shared.event(participations) if basis == "assumed" else shared.event_alone(participations)
        if calibration.shared_update:
            # That event is for an update that is left out. Other data can move an update by two clips.
            local = _cost(plan.sharing.global_, replace(event, noise_multiplier=event.noise_multiplier / 2))
        else:
            task_global = _cost(plan.task_global, event)
    return {"task_global": task_global or local, "local": local}


def as_counted(study: Study, policy: Policy) -> Study:
    """What a reservation takes of the present budget: more, if the policy no longer grants what it assumed."""
    if study.basis == "alone" or policy.basis_for(Plan.model_validate_json(study.plan)) == "assumed":
        return study
    _, alone = calibrated(study.plan, study.nominal_records)
    return study._replace(reserved=alone, basis="alone")


def _cost(settings: MechanismSettings | None, event: Event | None) -> Cost | None:
    if settings is None or event is None or event.noise_multiplier == 0:
        return None
    epsilon = account(event, settings.delta).epsilon
    return Cost(event, Bound(max(epsilon, settings.epsilon or 0), settings.delta)) if math.isfinite(epsilon) else None
