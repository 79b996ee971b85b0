"""What a privacy officer signs. Nothing here reads a record."""

from pathlib import Path

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.site.plan_review import PlanReview
from fedmeta.deploy.site.policy import read_policy
from fedmeta.deploy.site.records import vocabulary_of
from fedmeta.deploy.site.slots import loading_seconds
from fedmeta.deploy.templating import render
from fedmeta.errors import InputError
from fedmeta.privacy.lifetime import SITE_GUARANTEES, RefusalError, total
from fedmeta.privacy.site_ledger import SiteLedger, require_room


def statement(path: Path, invitation: Path | None = None) -> str:
    """Markdown. Raises `InputError` if the site would refuse the plan, so nobody signs what will not happen."""
    folder = SiteFolder(path)
    policy, invited = read_policy(folder.policy), read_invitation(invitation or path)
    accepted = SiteLedger(folder.ledger).studies()
    # The statement is what an officer reads in order to approve the plan.
    approving = policy.allow.model_copy(update={"plans": (invited.plan.digest(),)})
    review = PlanReview(policy.model_copy(update={"allow": approving}), vocabulary_of(policy, path))
    try:
        study, calibration = review.terms(invited.plan, accepted)
        require_room(accepted, study, policy.caps, policy.limits.studies)
    except RefusalError as error:
        raise InputError(f"this site would refuse the plan {invited.plan.digest()}: {error}") from None
    studies = (accepted | {study.name: study}).values()
    return render(
        "statement.md",
        policy=policy,
        address=invited.address,
        plan=invited.plan,
        parameters=review.task_of(invited.plan).count_parameters(),
        study=study,
        calibration=calibration,
        loading_seconds=loading_seconds(policy),
        totals={guarantee: total(each.reserved[guarantee] for each in studies) for guarantee in SITE_GUARANTEES},
    )
