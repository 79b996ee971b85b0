"""What a site has spent, by its ledger."""

from pathlib import Path
from typing import NamedTuple

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.site.costs import calibrated, costs_of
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
    return [_spending(study, len(ledger.rounds(study.name))) for study in ledger.studies().values()]


def _spending(study: Study, used: int) -> StudySpending:
    calibration, _ = calibrated(study.plan, study.nominal_records)
    costs = costs_of(Plan.model_validate_json(study.plan), calibration, study.basis)
    spent: dict[SiteGuarantee, float | None] = dict.fromkeys(SITE_GUARANTEES)
    for guarantee, reserved in study.reserved.items():
        if reserved != NO_BOUND and (cost := costs[guarantee]):
            releases = cost.event.compositions // study.participations * used
            spent[guarantee] = account(cost.event, reserved.delta).epsilon_after(releases)
    return StudySpending(study, used, spent)
