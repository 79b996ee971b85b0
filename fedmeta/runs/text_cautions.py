"""What the scored text shows of the data. It never trains, so no warning tells of a record that a guarantee covers."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.vocabulary import START, UNKNOWN, Vocabulary
from fedmeta.data.text.windows import PADDING, count_tokens
from fedmeta.evaluation.holdout import Holdout

_HIGH_UNKNOWN_RATE = 0.2
_HIGH_SHARE_OF_COPIES = _HIGH_SHARE_OF_CUT_TEXTS = 0.2
_LEAST_TOKENS = 100
_OTHER_BASE = "Choose a pretrained model whose tokenizer knows the clients' language."


def count_example_tokens(examples: NDArray[Any], vocabulary: Vocabulary) -> tuple[int, int]:
    """As `count_tokens`, for labelled texts: without the start marks, and with a pair's second text."""
    tokens = examples[:, 1:][examples[:, 1:] != PADDING] % vocabulary.size
    return int((tokens != vocabulary.start_id).sum()), int((tokens == vocabulary.unknown_id).sum())


def text_cautions(
    data: DataSettings, holdout: Holdout, *, is_pretrained: bool = False, is_labelled: bool = False
) -> Iterator[str]:
    federation, vocabulary = holdout.federation, holdout.federation.vocabulary
    if vocabulary is None or federation.generated or federation.awaited_words:
        return
    if not (parts := holdout.scored_records()):
        return
    held_out = Records.concatenate([later for _, later in parts.values()]).windows
    tokens, unknown = (count_example_tokens if is_labelled else count_tokens)(held_out, vocabulary)
    if tokens >= _LEAST_TOKENS and unknown > _HIGH_UNKNOWN_RATE * tokens:
        harm = "cannot tell those apart" if is_labelled else "can never suggest those"
        way = _OTHER_BASE if is_pretrained else _ways_to_more_words(data, vocabulary.size, is_labelled=is_labelled)
        yield f"{unknown / tokens:.0%} of the held-out {vocabulary.unit} are unknown, and the model {harm}. {way}"
    if is_labelled and (full := int((held_out[:, -1] != PADDING).sum())) > _HIGH_SHARE_OF_CUT_TEXTS * len(held_out):
        yield (
            f"{full / len(held_out):.0%} of the held-out texts fill data.window, {held_out.shape[1] - 1} tokens, and "
            "are read no further."
        )
    scored = [client.later for client in holdout.scored_clients()]
    if is_labelled:
        unit, total, kept = "texts", len(held_out), sum(map(len, scored))
    else:
        unit, total, kept = vocabulary.unit, tokens, sum(count_tokens(each, vocabulary)[0] for each in scored)
    if (copied := total - kept) > _HIGH_SHARE_OF_COPIES * total:
        yield (
            f"{copied / total:.0%} of the held-out {unit} are not scored, since their records are copies "
            "of ones that the client personalizes on. `fedmeta data` counts the repeats."
        )


def _ways_to_more_words(data: DataSettings, size: int, *, is_labelled: bool) -> str:
    if not is_labelled and data.private_vocabulary and data.most_private_words:
        if data.lacks_public_text and size >= data.most_private_words + len((UNKNOWN, START)):
            return "Raise data.vocabulary, or data.private_vocabulary.words if it is set."
        return "More words pass with a larger data.private_vocabulary.epsilon, up to data.private_vocabulary.words."
    if data.lacks_public_text:
        return "Raise data.vocabulary."
    is_full = data.tokenizer is None and size >= data.vocabulary
    other = "let data.private_vocabulary add their own words for a part of the budget"
    return (
        f"{'Raise data.vocabulary, choose' if is_full else 'Choose'} public text that is more like the clients', or "
        f"{'take an encoder by model.pretrained' if is_labelled else other}."
    )
