"""Who counts a private vocabulary's words, and with what noise. It reads public settings alone."""

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.privacy.guarantees import Counting
from fedmeta.privacy.lifetime import Bound
from fedmeta.privacy.vocabulary import VocabularyNoise
from fedmeta.scenario.schema import Scenario


def counting_of(scenario: Scenario, *, deployed: bool) -> Counting | None:
    """Raises `InputError` if someone would see words that the guarantee hides from them."""
    if (words := scenario.private_vocabulary) is None:
        return None
    if deployed:
        if "global" in scenario.privacy.protect or words.counting == "pooled":
            raise InputError(
                "a site shows the coordinator only words that have passed its own threshold, so in a deployment "
                'data.private_vocabulary needs privacy.protect = ["task_global"], and cannot be "pooled"'
            )
        return "separate"
    if scenario.privacy.secure_aggregation and words.counting is None:
        separate = "" if "global" in scenario.privacy.protect else '"separate" to have each client choose alone, or '
        raise InputError(
            "privacy.secure_aggregation trusts nobody with a client's words, and data.private_vocabulary has to count "
            f'them. Set data.private_vocabulary.counting to {separate}"pooled" to trust whoever counts them'
        )
    return words.counting or "pooled"


def vocabulary_noise(scenario: Scenario, federation: Federation, *, deployed: bool) -> VocabularyNoise | None:
    privacy, words, counting = scenario.privacy, scenario.private_vocabulary, counting_of(scenario, deployed=deployed)
    if not (words and words.epsilon and counting):
        return None
    if len(federation.training) < words.least_clients:
        raise InputError(
            "data.private_vocabulary takes no word that one client alone has, and only one client trains; if that "
            "client's records are different people, set data.private_vocabulary.least_clients = 1"
        )
    return VocabularyNoise(
        Bound(words.epsilon, min(privacy.table(name).delta for name in privacy.protect) / 2),
        privacy.protect,
        counting,
        federation.clients_per_record,
        trusts_the_server=not privacy.secure_aggregation,
    )
