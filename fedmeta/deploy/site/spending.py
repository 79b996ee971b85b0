"""What a site has spent, by its ledger."""

from pathlib import Path
from typing import NamedTuple

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.site.costs import calibrated, costs_of, vocabulary_noise_of
from fedmeta.privacy.accounting import account
from fedmeta.privacy.lifetime import NO_BOUND, SITE_GUARANTEES, SiteGuarantee
from fedmeta.privacy.site_ledger import SiteLedger, Study
from fedmeta.protocol.plan import Plan


class StudySpending(NamedTuple):
    study: Study
    used: int
    epsilons: dict[SiteGuarantee, float | None]
    """What the participations so far have cost, on the reservation's basis. A budget counts the whole reservation."""


def spending(path: Path) -> list[StudySpending]:
    ledger = SiteLedger(SiteFolder(path).ledger)
    return [_spending(study, ledger) for study in ledger.studies().values()]


def _spending(study: Study, ledger: SiteLedger) -> StudySpending:
    plan, used = Plan.model_validate_json(study.plan), len(ledger.rounds(study.name))
    words = vocabulary_noise_of(plan)
    on_words = words.part("task_global").epsilon if words and ledger.has_charged_words(study.name) else 0
    calibration, _ = calibrated(study.plan, study.nominal_records)
    costs = costs_of(plan, calibration, study.basis)
    spent: dict[SiteGuarantee, float | None] = dict.fromkeys(SITE_GUARANTEES)
    for guarantee, reserved in study.reserved.items():
        if reserved != NO_BOUND and (cost := costs[guarantee]):
            releases = cost.event.compositions // study.participations * used
            spent[guarantee] = account(cost.event, cost.bound.delta).epsilon_after(releases) + on_words
    return StudySpending(study, used, spent)
