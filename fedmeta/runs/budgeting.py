"""From a scenario and its roster to the calibrated budgets."""

import math
from dataclasses import replace
from functools import cache, partial
from statistics import median_low

from fedmeta.errors import InputError
from fedmeta.evaluation.holdout import Holdout
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.calibration import Workload, calibrate_client, calibrate_server, calibrate_turns
from fedmeta.privacy.mechanisms import CohortGaussian
from fedmeta.privacy.toeplitz import Turns
from fedmeta.runs.sharing import sharing_of
from fedmeta.runs.validation import require_validation_clients
from fedmeta.runs.vocabulary.budget import vocabulary_noise
from fedmeta.scenario.schema import Scenario

# In mean waits of an offline client. With less, a client that was late once would stay late.
_SLACK_FOR_ABSENCE = 2


def affordable_rounds(scenario: Scenario, clients: int, participations: int) -> int:
    """The rounds that it takes to use so many participations of so many clients."""
    cohort = min(scenario.server.cohort, clients * scenario.availability.online)
    if secure := scenario.privacy.secure_aggregation:
        # The last round needs so many clients with budget that enough of them are online.
        tolerance = secure.tolerance(min(scenario.server.cohort, clients))
        spare = clients * participations - tolerance.survivors / scenario.availability.online
        return 1 + max(0, int(spare // tolerance.cohort))
    return math.ceil(clients * participations / cohort)


def calibrate_budgets(scenario: Scenario, holdout: Holdout, deployed: bool, expected_records: int | None) -> Budgets:
    if words := vocabulary_noise(scenario, holdout.federation, deployed=deployed):
        scenario = scenario.model_copy(update={"privacy": words.left_of(scenario.privacy)})
    client, server, privacy = scenario.client, scenario.server, scenario.privacy
    roster = holdout.federation.training
    if server.quorum is not None and server.quorum > len(roster):
        raise InputError(f"server.quorum is {server.quorum}, and only {len(roster)} clients train")
    require_validation_clients(scenario, holdout)
    if holdout.federation.blanked_records and (whole := {"local", "global"}.intersection(privacy.protect)):
        raise InputError(
            f"{min(whole)} privacy hides each client's data on its own, and here one client's people decide which "
            "records another keeps: some are at more than data.max_clients_per_record clients, or at a public one "
            "too. Raise that bound or remove those rows, or protect task_global alone"
        )
    sizes_are_actual = client.nominal_records == "actual"
    sizes, spread = nominal_sizes(scenario, holdout), holdout.federation.clients_per_record
    # Sites have approved the cohort, so one that did not enrol counts as a drop-out.
    places = max(len(roster), server.cohort) if deployed and privacy.secure_aggregation else len(roster)
    sharing = sharing_of(scenario, sizes, expected_records, places)
    workload = Workload(
        client.steps,
        client.batch_size,
        client.max_participations,
        round_rates=sizes_are_actual and not sharing,
        adafest=client.adafest,
        sharing=sharing,
    )
    if spread > 1:
        workload = replace(
            workload, clients_per_record=spread, highest_rate=workload.sampling(min(sizes.values())).rate
        )
    calibration_for = cache(partial(calibrate_client, privacy, workload))

    rounds, cohorts = rounds_and_server_noise(scenario, places, deployed=deployed)
    return Budgets(
        settings=privacy,
        calibrations={name: calibration_for(size) for name, size in sizes.items()},
        typical=calibration_for(sharing.nominal_records if sharing else expected_records or median_low(sizes.values())),
        participations=client.max_participations,
        rounds=rounds,
        cohorts=cohorts,
        positions_are_public=sizes_are_actual or scenario.data.max_records is not None,
        seeded=scenario.seed is not None,
        clients_per_record=spread,
        sharing=sharing,
        vocabulary=words,
    )


def rounds_and_server_noise(scenario: Scenario, clients: int, *, deployed: bool) -> tuple[int, CohortGaussian | None]:
    server, privacy = scenario.server, scenario.privacy
    affordable = affordable_rounds(scenario, clients, scenario.client.max_participations)
    rounds = min(server.rounds or affordable, affordable)
    if "global" not in privacy.protect or privacy.secure_aggregation:
        return rounds, None
    if privacy.global_.takes_turns:
        return rounds, calibrate_turns(privacy.global_, clients, server.cohort, _turns(scenario, clients, rounds))
    # Stopping when the clients are spent would reveal who was sampled, so every planned round runs.
    rounds = server.rounds or affordable
    # A round that misses its quorum shows in the model, and a deployment's traffic shows who was chosen.
    secret = server.quorum is None and not deployed
    return rounds, calibrate_server(privacy.global_, clients, server.cohort, rounds, secret_cohorts=secret)


def default_separation(scenario: Scenario, clients: int) -> int:
    mean_wait = 1 / scenario.availability.online - 1
    return max(1, clients // scenario.server.cohort - math.ceil(round(_SLACK_FOR_ABSENCE * mean_wait, 9)))


def _turns(scenario: Scenario, clients: int, rounds: int) -> Turns:
    """From public numbers alone. A separation longer than a lap of the roster leaves some rounds short of clients."""
    separation = scenario.privacy.global_.min_separation or default_separation(scenario, clients)
    laps = math.ceil(rounds * min(scenario.server.cohort, clients) / clients)
    return Turns(rounds, min(scenario.client.max_participations, laps, math.ceil(rounds / separation)), separation)


def nominal_sizes(scenario: Scenario, holdout: Holdout) -> dict[str, int]:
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
