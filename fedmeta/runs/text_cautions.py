"""What the scored text shows of the data. It never trains, so no warning tells of a record that a guarantee covers."""

from collections.abc import Iterator

from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.vocabulary import START, UNKNOWN
from fedmeta.data.text.windows import count_tokens
from fedmeta.evaluation.holdout import Holdout

_HIGH_UNKNOWN_RATE = 0.2
_HIGH_SHARE_OF_COPIES = 0.2
_LEAST_TOKENS = 100
_OTHER_BASE = "Choose a pretrained model whose tokenizer knows the clients' language."


def text_cautions(data: DataSettings, holdout: Holdout, *, is_pretrained: bool = False) -> Iterator[str]:
    federation, vocabulary = holdout.federation, holdout.federation.vocabulary
    if vocabulary is None or federation.generated or federation.awaited_words:
        return
    if not (parts := holdout.scored_records()):
        return
    tokens, unknown = count_tokens(Records.concatenate([later for _, later in parts.values()]).windows, vocabulary)
    if tokens >= _LEAST_TOKENS and unknown > _HIGH_UNKNOWN_RATE * tokens:
        yield (
            f"{unknown / tokens:.0%} of the held-out {vocabulary.unit} are unknown, and the model can never suggest "
            f"those. {_OTHER_BASE if is_pretrained else _ways_to_more_words(data, vocabulary.size)}"
        )
    copied = tokens - sum(count_tokens(client.later, vocabulary)[0] for client in holdout.scored_clients())
    if copied > _HIGH_SHARE_OF_COPIES * tokens:
        yield (
            f"{copied / tokens:.0%} of the held-out {vocabulary.unit} are not scored, since their records are copies "
            "of ones that the client personalizes on. `fedmeta data` counts the repeats."
        )


def _ways_to_more_words(data: DataSettings, size: int) -> str:
    if data.private_vocabulary and data.most_private_words:
        if data.lacks_public_text and size >= data.most_private_words + len((UNKNOWN, START)):
            return "Raise data.vocabulary, or data.private_vocabulary.words if it is set."
        return "More words pass with a larger data.private_vocabulary.epsilon, up to data.private_vocabulary.words."
    if data.lacks_public_text:
        return "Raise data.vocabulary."
    is_full = data.tokenizer is None and size >= data.vocabulary
    return (
        f"{'Raise data.vocabulary, choose' if is_full else 'Choose'} public text that is more like the clients', or "
        "let data.private_vocabulary add their own words for a part of the budget."
    )
