"""With shared noise, the settings that follow from the roster and the budget. It reads public numbers alone.

The constants were chosen on validation clients; see docs/shared-noise.md.
"""

import math
from collections.abc import Mapping

from fedmeta.data.federation.loaded import Federation
from fedmeta.models.settings import ModelSettings
from fedmeta.privacy.accounting import calibrate
from fedmeta.runs.sharing import common_size
from fedmeta.scenario.schema import Scenario
from fedmeta.training.settings import MOST_PARTICIPATIONS

_ROUNDS = 40
_MOST_PASSES = 8
# With so many protected units for each unit of noise multiplier, a single pass drowns the noise.
_UNITS_FOR_ONE_PASS = 4e6
# Smaller batches are amplified more, but a client's noise then takes longer than its gradients. That is worth it where
# the noise calls for many passes, so the least batch is this number over the passes.
_LEAST_BATCH_OF_ONE_PASS = 32
_LEAST_COHORT = 30
# Leaves room for the rounds in which fewer than usual are online.
_SHARE_OF_THOSE_ONLINE = 0.8


def with_warm_start(model: ModelSettings, federation: Federation) -> ModelSettings:
    return model.with_defaults({"warm_start": federation.public_text is not None and model.weights is None})


def with_sharing_defaults(
    scenario: Scenario, federation: Federation, sizes: Mapping[str, int], expected_records: int | None
) -> Scenario:
    """Each value that is left out is fitted to those that are given."""
    clients, size, online = len(sizes), common_size(sizes, expected_records), scenario.availability.online
    samples_records = scenario.privacy.shared == "task_global"
    passes, rounds = (
        _passes(scenario, clients * size if samples_records else clients),
        scenario.server.rounds or _ROUNDS,
    )
    client, participations = scenario.client, float(passes)
    if "max_participations" in client.model_fields_set:
        participations = client.max_participations
    elif samples_records:
        batch = client.batch_size if "batch_size" in client.model_fields_set else _LEAST_BATCH_OF_ONE_PASS / passes
        participations *= max(1, size / batch)
    reachable = clients if online == 1 else math.ceil(clients * online * _SHARE_OF_THOSE_ONLINE)
    cohort = max(_LEAST_COHORT, math.ceil(clients * participations / rounds))
    server = scenario.server.with_defaults({"cohort": max(min(cohort, reachable), scenario.server.quorum or 1)})
    # A small cohort gives more rounds, and never fewer passes.
    filling = min(round(rounds * min(server.cohort, clients) / clients), MOST_PARTICIPATIONS)
    client = client.with_defaults({"max_participations": max(filling, 1 if scenario.server.rounds else passes)})
    client = client.with_defaults({"batch_size": min(size, math.ceil(size * passes / client.max_participations))})
    model = with_warm_start(scenario.model, federation)
    return scenario.model_copy(update={"client": client, "server": server, "model": model})


def _passes(scenario: Scenario, units: int) -> int:
    """Over the data. Signal grows with their number, and noise with its root."""
    assert scenario.privacy.shared is not None
    budget = scenario.privacy.table(scenario.privacy.shared)
    multiplier = calibrate(budget.epsilon, budget.delta, 1.0, 1) if budget.epsilon else budget.noise_multiplier or 0
    return max(1, min(_MOST_PASSES, round((_UNITS_FOR_ONE_PASS * multiplier / units) ** 2)))
