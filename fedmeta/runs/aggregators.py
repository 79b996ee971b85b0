"""Chooses how a run's rounds are added up."""

from fedmeta.client.secure import secure_stages
from fedmeta.privacy.randomness import key_source
from fedmeta.runs.preparation import Preparation
from fedmeta.server.aggregation.interface import Aggregator
from fedmeta.server.aggregation.shared import SecureAggregator, UnmaskedAggregator
from fedmeta.simulation.credentials import SimulatedCredentials


def aggregator_for(preparation: Preparation) -> Aggregator | None:
    """None for the plain one, which the server makes itself."""
    scenario, plan, typical = preparation.scenario, preparation.plan, preparation.budgets.typical
    if (settings := scenario.privacy.secure_aggregation) is None:
        return None
    if preparation.is_deployed:
        # Sites have their own stages. They would not trust a coordinator's draw, so their graph is complete.
        return SecureAggregator(plan, typical, lambda _: None, stages={})
    credentials = SimulatedCredentials.drawn(key_source(scenario.seed))
    if settings.masks == "real":
        return SecureAggregator(plan, typical, credentials.draw, secure_stages(credentials))
    return UnmaskedAggregator(plan, typical, credentials.draw, calls_the_roll=scenario.availability.dropout > 0)
