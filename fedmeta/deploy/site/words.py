"""The words that a site names for a study's private vocabulary. They have passed its own threshold."""

import json

import numpy as np

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.site.costs import vocabulary_noise_of
from fedmeta.deploy.site.policy import Policy
from fedmeta.deploy.site.records import RecordLoader, load_training_texts
from fedmeta.files import write_atomically
from fedmeta.privacy.lifetime import RefusalError
from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.privacy.site_ledger import SiteLedger
from fedmeta.protocol.plan import Plan
from fedmeta.runs.vocabulary.counting import choose_words


def name_words(
    plan: Plan, folder: SiteFolder, policy: Policy, public: Vocabulary, loader: RecordLoader | None
) -> list[str]:
    """For a plan that the site has accepted. They are drawn once, and asking again gives the same list."""
    if not (plan.study and plan.private_vocabulary and (noise := vocabulary_noise_of(plan))):
        raise RefusalError("the plan has no private vocabulary")
    if not (kept := folder.named_words(plan.study)).exists():
        # Otherwise the kernel would be compiled only if the records hold a new word, which the time would show.
        add_gaussian(np.zeros(2), 1.0, SecretKeys().stream())
        SiteLedger(folder.ledger).charge_words(plan.study)
        texts = load_training_texts(policy, folder.path, loader)
        words = choose_words([("site", texts)], public, noise, SecretKeys(), least_clients=1)
        content = {"version": 1, "words": words[: plan.private_vocabulary.words]}
        write_atomically(kept, json.dumps(content, ensure_ascii=False, indent=2) + "\n")
    return list(json.loads(kept.read_bytes())["words"])
