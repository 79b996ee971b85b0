"""What the scored text shows of the data. It never trains, so no warning tells of a record that a guarantee covers."""

from collections.abc import Iterator

from fedmeta.data.federation.loading import lacks_public_text
from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.windows import count_tokens
from fedmeta.evaluation.holdout import Holdout

_HIGH_UNKNOWN_RATE = 0.2
_HIGH_SHARE_OF_COPIES = 0.2
_LEAST_TOKENS = 100


def text_cautions(data: DataSettings, holdout: Holdout) -> Iterator[str]:
    vocabulary = holdout.federation.vocabulary
    if vocabulary is None or holdout.federation.generated or not (parts := holdout.scored_records()):
        return
    tokens, unknown = count_tokens(Records.concatenate([later for _, later in parts.values()]).windows, vocabulary)
    if tokens >= _LEAST_TOKENS and unknown > _HIGH_UNKNOWN_RATE * tokens:
        yield (
            f"{unknown / tokens:.0%} of the held-out {vocabulary.unit} are unknown, and the model can never suggest "
            f"those. {_ways_to_more_words(data, vocabulary.size)}"
        )
    copied = tokens - sum(count_tokens(client.later, vocabulary)[0] for client in holdout.scored_clients())
    if copied > _HIGH_SHARE_OF_COPIES * tokens:
        yield (
            f"{copied / tokens:.0%} of the held-out {vocabulary.unit} are not scored, since their records are copies "
            "of ones that the client personalizes on. `fedmeta data` counts the repeats."
        )


def _ways_to_more_words(data: DataSettings, size: int) -> str:
    if data.tokenizer is None and lacks_public_text(data):
        return "Raise data.vocabulary."
    is_full = data.tokenizer is None and size >= data.vocabulary
    return (
        f"{'Raise data.vocabulary, choose' if is_full else 'Choose'} public text that is more like the clients', or "
        "let data.private_vocabulary add their own words for a part of the budget."
    )
