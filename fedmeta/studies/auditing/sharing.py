"""Puts the audit of a guarantee with shared noise together."""

from contextlib import suppress
from dataclasses import replace

from fedmeta.errors import FedmetaError
from fedmeta.privacy.event import Event
from fedmeta.runs.budgeting import calibrate_budgets
from fedmeta.runs.preparation import Preparation
from fedmeta.studies.auditing.canaries import CROWD, Cliff, steepest_cliff
from fedmeta.studies.auditing.cohort import WorstCohort
from fedmeta.studies.auditing.game import Contest
from fedmeta.studies.auditing.share_checks import missing_noise, second_step
from fedmeta.studies.auditing.sum_games import SumGame, crowd_baits, record_baits, update_baits

_PLAYED_COHORT = 10
# Each takes a whole cohort, and `missing_noise` measures the noise better than more of them would.
_SUMS_PER_WORLD = 2_000


def contest_on_the_sum(preparation: Preparation, claimed: Event) -> Contest:
    small, participations = _with_small_cohort(preparation), preparation.budgets.participations
    played = WorstCohort(small)
    own = played if small is preparation else WorstCohort(preparation)
    faults = [fault for each in dict.fromkeys([own, played]) for fault in missing_noise(each, claimed.noise_multiplier)]
    shares_updates = preparation.budgets.typical.shared_update is not None
    games = [SumGame(played, (update_baits if shares_updates else record_baits)(played), claimed, participations)]
    if not shares_updates:
        cliff = steepest_cliff(played.plan.task, played.mechanism.clip)
        crowded = WorstCohort(_stepping_onto(cliff, small, played.mechanism.clip))
        faults += second_step(crowded, cliff)
        # A sample of the crowd would vary by more than the canary.
        if claimed.sample_rate == 1:
            games.append(SumGame(crowded, crowd_baits(crowded, cliff), claimed, participations))
    assumptions = (
        [] if own is played else [f"A cohort of {_describe(own)} leaks like the one played, of {_describe(played)}."]
    )
    return Contest(games, _SUMS_PER_WORLD, assumptions, faults)


def _with_small_cohort(preparation: Preparation) -> Preparation:
    """Calibrated anew for the same shares of drop-outs and colluders, but with a drop-out if there was any."""
    scenario, sharing = preparation.scenario, preparation.plan.sharing
    assert sharing is not None
    assert scenario.privacy.secure_aggregation is not None
    for size in range(_PLAYED_COHORT, sharing.tolerance.cohort):
        secure = scenario.privacy.secure_aggregation
        secure = secure.model_copy(update={"dropouts": max(secure.dropouts, min(1, sharing.tolerance.dropouts) / size)})
        tables = {
            "privacy": scenario.privacy.model_copy(update={"secure_aggregation": secure}),
            "server": scenario.server.model_copy(update={"cohort": size}),
            "availability": type(scenario.availability)(),
        }
        small = scenario.model_copy(update=tables)
        with suppress(FedmetaError):  # Rounding has left too few honest clients.
            budgets = calibrate_budgets(small, preparation.holdout, deployed=False, expected_records=None)
            plan = preparation.plan.model_copy(update={"sharing": budgets.sharing})
            return replace(preparation, scenario=small, budgets=budgets, plan=plan)
    return preparation


def _stepping_onto(cliff: Cliff, preparation: Preparation, clip: float) -> Preparation:
    """The server chooses the learning rate, and the guarantee has to hold for any."""
    divisor, plan = next(iter(preparation.budgets.calibrations.values())).batches.divisor, preparation.plan
    training = plan.training.model_copy(update={"learning_rate": cliff.distance * divisor / (clip * (CROWD + 1 / 2))})
    return replace(preparation, plan=plan.model_copy(update={"training": training}))


def _describe(cohort: WorstCohort) -> str:
    return f"{cohort.size:,} ({cohort.size - cohort.survivors:,} gone, {cohort.colluders:,} colluding)"
