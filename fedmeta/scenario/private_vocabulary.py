"""Settles `data.private_vocabulary` against the scenario's other tables."""

from fedmeta.data.settings import DataSettings, PrivateVocabularySettings
from fedmeta.models.settings import ModelSettings
from fedmeta.privacy.settings import DEFAULT_EPSILON, PrivacySettings

_DEFAULT_SHARE = 0.25
_LEAST_EPSILON, _LEAST_DELTA = 1e-3, 1e-18
_OR_PUBLIC = "or give public text in its place"


def settled(data: DataSettings, privacy: PrivacySettings) -> PrivateVocabularySettings | None:
    """With its defaults, or None if the run has no use for it."""
    if not (data.private_vocabulary and data.most_private_words and privacy.protect):
        return None
    budget = min((each for name in privacy.protect if (each := privacy.table(name).epsilon)), default=DEFAULT_EPSILON)
    epsilon = data.private_vocabulary.epsilon or max(_LEAST_EPSILON, _DEFAULT_SHARE * budget)
    return data.private_vocabulary.model_copy(
        update={"epsilon": epsilon, "words": data.most_private_words, "only_if_needed": False}
    )


def refuse_conflicts(words: PrivateVocabularySettings, privacy: PrivacySettings, model: ModelSettings) -> None:
    """Raises `ValueError` for whatever would leave a guarantee untrue, or no budget to train with."""
    if "local" in privacy.protect:
        raise ValueError(
            "data.private_vocabulary cannot keep local privacy: a word is chosen by counting it over clients, and "
            f"local privacy lets nobody count a client's words. Protect task_global or global, {_OR_PUBLIC}"
        )
    if "global" in privacy.protect and words.counting == "separate":
        raise ValueError(
            'data.private_vocabulary.counting is "separate", and global privacy hides all of a client\'s words, so no '
            f'client could name one alone. Set it to "pooled", {_OR_PUBLIC}'
        )
    if model.weights is not None:
        raise ValueError(
            "model.weights fit the vocabulary that they were trained with, and data.private_vocabulary would choose "
            "another. Leave it out, and give that run's tokenizer.json as data.tokenizer"
        )
    assert words.epsilon is not None
    for name in privacy.protect:
        table = privacy.table(name)
        if table.epsilon is not None and table.epsilon - words.epsilon < _LEAST_EPSILON:
            raise ValueError(
                f"data.private_vocabulary.epsilon is {words.epsilon:g}; it is a part of privacy.{name}.epsilon, "
                f"{table.epsilon:g}, and must leave at least {_LEAST_EPSILON:g} for training"
            )
        if table.delta < 2 * _LEAST_DELTA:
            raise ValueError(
                f"privacy.{name}.delta is {table.delta:g}; data.private_vocabulary takes half of it, so it must be at "
                f"least {2 * _LEAST_DELTA:g}"
            )
