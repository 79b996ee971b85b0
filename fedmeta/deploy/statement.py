"""What a site has spent, and what a privacy officer signs. Neither reads a record."""

from pathlib import Path
from typing import NamedTuple

from fedmeta.deploy.admission import Admission, calibrated
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.policy import read_policy
from fedmeta.deploy.site_records import vocabulary_of
from fedmeta.deploy.templating import render
from fedmeta.errors import InputError
from fedmeta.privacy.accounting import account
from fedmeta.privacy.lifetime import NO_BOUND, SITE_GUARANTEES, RefusalError, SiteGuarantee, total
from fedmeta.privacy.site_ledger import SiteLedger, Study, require_room


class StudySpending(NamedTuple):
    study: Study
    used: int
    epsilons: dict[SiteGuarantee, float | None]
    """What the participations so far have cost. The lifetime budget counts the whole reservation."""


def spending(path: Path) -> list[StudySpending]:
    ledger = SiteLedger(SiteFolder(path).ledger)
    return [_spending(study, len(ledger.rounds(study.name))) for study in ledger.studies().values()]


def _spending(study: Study, used: int) -> StudySpending:
    allowance, _ = calibrated(study.plan, study.nominal_records)
    allowed = study.participations
    local, own = allowance.local_event(allowed), allowance.task_global_event(allowed)
    events = {"task_global": own if own and own.noise_multiplier else local, "local": local}
    spent: dict[SiteGuarantee, float | None] = dict.fromkeys(SITE_GUARANTEES)
    for guarantee, reserved in study.reserved.items():
        if reserved != NO_BOUND and (event := events[guarantee]):
            spent[guarantee] = account(event, reserved.delta).epsilon_after(event.compositions // allowed * used)
    return StudySpending(study, used, spent)


def statement(path: Path, invitation: Path | None = None) -> str:
    """Markdown. Raises `InputError` if the site would refuse the plan, so nobody signs what will not happen."""
    folder = SiteFolder(path)
    policy, invited = read_policy(folder.policy), read_invitation(invitation or path)
    accepted = SiteLedger(folder.ledger).studies()
    # The statement is what an officer reads in order to approve the plan.
    approving = policy.allow.model_copy(update={"plans": (invited.plan.digest(),)})
    admission = Admission(policy.model_copy(update={"allow": approving}), vocabulary_of(policy, path))
    try:
        study, allowance = admission.terms(invited.plan, accepted)
        require_room(accepted, study, policy.caps, policy.limits.studies)
    except RefusalError as error:
        raise InputError(f"this site would refuse the plan {invited.plan.digest()}: {error}") from None
    studies = (accepted | {study.name: study}).values()
    return render(
        "statement.md",
        policy=policy,
        address=invited.address,
        plan=invited.plan,
        parameters=admission.plugins.with_model(invited.plan.task).count_parameters(),
        study=study,
        allowance=allowance,
        totals={guarantee: total(each.reserved[guarantee] for each in studies) for guarantee in SITE_GUARANTEES},
    )
