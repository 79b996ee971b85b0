"""What a site has spent, by its ledger."""

from pathlib import Path
from typing import NamedTuple

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.site.plan_review import calibrated
from fedmeta.privacy.accounting import account
from fedmeta.privacy.lifetime import NO_BOUND, SITE_GUARANTEES, SiteGuarantee
from fedmeta.privacy.site_ledger import SiteLedger, Study


class StudySpending(NamedTuple):
    study: Study
    used: int
    epsilons: dict[SiteGuarantee, float | None]
    """What the participations so far have cost. The lifetime budget counts the whole reservation."""


def spending(path: Path) -> list[StudySpending]:
    ledger = SiteLedger(SiteFolder(path).ledger)
    return [_spending(study, len(ledger.rounds(study.name))) for study in ledger.studies().values()]


def _spending(study: Study, used: int) -> StudySpending:
    calibration, _ = calibrated(study.plan, study.nominal_records)
    allowed = study.participations
    local, own = calibration.local_event(allowed), calibration.task_global_event(allowed)
    events = {"task_global": own if own and own.noise_multiplier else local, "local": local}
    spent: dict[SiteGuarantee, float | None] = dict.fromkeys(SITE_GUARANTEES)
    for guarantee, reserved in study.reserved.items():
        if reserved != NO_BOUND and (event := events[guarantee]):
            spent[guarantee] = account(event, reserved.delta).epsilon_after(event.compositions // allowed * used)
    return StudySpending(study, used, spent)
