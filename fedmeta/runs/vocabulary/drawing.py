"""Draws a private vocabulary once, after it is charged, and reads it back ever after."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import FedmetaError, InputError
from fedmeta.files import write_atomically
from fedmeta.privacy.randomness import key_source
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.marks import marked_tokenizer
from fedmeta.runs.lineage.spending import Account
from fedmeta.runs.model_check import check_model
from fedmeta.runs.preparation import Preparation
from fedmeta.runs.tasks import federation_of, task_of
from fedmeta.runs.text_cautions import text_cautions
from fedmeta.runs.vocabulary.counting import choose_words, counted_texts


class WordSource(Protocol):
    def choose(self, preparation: Preparation) -> list[str]:
        """The words to add, the likeliest to be common first."""

    def federation(self, preparation: Preparation, vocabulary: Vocabulary) -> Federation:
        """The same clients, read with this vocabulary."""


@dataclass(frozen=True)
class SimulatedWords:
    kept: Path | None = None
    """Where a draw is kept at once, for a run that can be begun again without a new charge."""

    def choose(self, preparation: Preparation) -> list[str]:
        scenario, noise, public = preparation.scenario, preparation.budgets.vocabulary, _public(preparation)
        if self.kept and self.kept.exists():
            return Vocabulary.from_file(self.kept).words()
        if self.kept and self.kept.with_suffix(".drawn").exists():
            raise InputError(f"cannot resume: {self.kept} is missing, and choosing its words again would go uncounted")
        assert noise is not None
        assert scenario.private_vocabulary is not None
        texts, least_clients = counted_texts(scenario, preparation.holdout), scenario.private_vocabulary.least_clients
        words = choose_words(texts, public, noise, key_source(scenario.seed), least_clients)
        if self.kept:
            kept = Vocabulary.from_words(words[: preparation.federation.awaited_words])
            write_atomically(self.kept, marked_tokenizer(kept, preparation.tokenizer_provenance))
            self.kept.with_suffix(".drawn").touch()
        return words

    def federation(self, preparation: Preparation, vocabulary: Vocabulary) -> Federation:
        return federation_of(preparation.scenario, vocabulary=vocabulary)


def with_drawn_words(
    preparation: Preparation, source: WordSource, folder: RunFolder, account: Account | None
) -> Preparation:
    if account:
        # Even a failure tells of the draw, so the charge comes before the run's own.
        lineage = preparation.lineage
        account.enter([lineage.vocabulary_as_ancestor(preparation.guarantees.own())], lineage, folder.path)
    vocabulary = _public(preparation).extended(source.choose(preparation)[: preparation.federation.awaited_words])
    # A sweep has paid for all its trials. One without words predicts nothing, and so comes last.
    if not vocabulary.words() and preparation.lineage.study is None:
        raise FedmetaError(
            "no word is common enough to pass the threshold of data.private_vocabulary, so there is nothing to "
            "train. What was charged or reserved stays spent. A new run needs more text, a larger "
            "data.private_vocabulary.epsilon, or public text"
        )
    return _with_vocabulary(preparation, source, vocabulary)


def with_stored_words(preparation: Preparation, source: WordSource, folder: RunFolder) -> Preparation:
    if not folder.tokenizer.is_file():
        raise InputError(
            f"cannot resume: {folder.tokenizer} is missing, and choosing its words again would go uncounted"
        )
    return _with_vocabulary(preparation, source, Vocabulary.from_file(folder.tokenizer))


def _with_vocabulary(preparation: Preparation, source: WordSource, vocabulary: Vocabulary) -> Preparation:
    """The noise and the budgets stay as they were planned."""
    scenario, plan, plugins = preparation.scenario, preparation.plan, preparation.plugins
    federation = source.federation(preparation, vocabulary)
    if federation.training != preparation.federation.training:
        raise InputError(f"{federation.name} has changed while it was read")
    task = plugins.with_code(task_of(scenario, federation))
    if plan.private_vocabulary:
        plan = plan.with_words(vocabulary.words()[len(_public(preparation).words()) :])
    holdout = replace(preparation.holdout, federation=federation)
    return replace(
        preparation,
        holdout=holdout,
        plan=plan.model_copy(update={"task": task}),
        model=check_model(task, scenario.model, scenario.client, scenario.simulation.gradients, federation, plugins),
        warnings=(*preparation.warnings, *text_cautions(scenario.data, holdout)),
    )


def _public(preparation: Preparation) -> Vocabulary:
    assert preparation.federation.vocabulary is not None
    return preparation.federation.vocabulary
