"""Next-word prediction by a pretrained model, in its own tokens."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmeta.data.federation.loaded import Federation
from fedmeta.models.pretrained.model import TunedModel
from fedmeta.models.pretrained.passes import Use
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.next_word.whole_words import Spellings, WordTally
from fedmeta.tasks.task import Batch, Counts, ScoredClient, TaskTables, whole_batch
from fedmeta.tasks.tuning import TuningTask, tokens_by_slot, vocabulary_of_base


class PretrainedTask(TuningTask, NextWordTask):
    kind: Literal["language"] = "language"
    tunes_an_encoder = False

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        files = cls._base_named_in(tables)
        model, window, words = tables.model.architecture(), tables.data.window, vocabulary_of_base(files)
        return cls(
            model=model, vocabulary=words.size, window=window, unknown_id=words.unknown_id, pretrained=files.base
        )

    @property
    def spellings(self) -> Spellings:
        return _spellings(self.words)

    def build_model(self) -> TunedModel:
        return TunedModel(self.base, self.model)

    def losses_and_tokens(
        self, model: Tuning, batch: Batch, uses: list[Use] | None = None
    ) -> tuple[Tensor, NDArray[np.int64]]:
        assert isinstance(model, TunedModel)
        tokens, targets = self.tokens_and_targets(batch)
        lengths = tokens_by_slot(batch) if model.skips_padding else np.full(batch.present.shape, self.window)
        is_read = (np.arange(self.window) < lengths[..., None]).reshape(tokens.shape)
        read, wanted, owners, known = map(
            torch.from_numpy, (tokens[is_read], targets[is_read], is_read.nonzero()[0], (targets >= 0).sum(1))
        )
        by_token = model.losses_of_texts(read, lengths[lengths > 0].tolist(), wanted, uses).cpu()
        return by_token.new_zeros(batch.size).index_add(0, owners, by_token) / known.clamp(min=1), lengths.sum(1)

    @torch.no_grad()
    def score(self, model: nn.Module, client: ScoredClient) -> Counts:
        assert isinstance(model, TunedModel)
        tally = WordTally(self.spellings)
        for piece in self.in_passes(whole_batch(torch.tensor(client.later)[:, None])):
            # With its last token, after which the model must end the word.
            texts = [window[window >= 0].long() for window in piece.windows[:, 0]]
            lengths = list(map(len, texts))
            logits = model.logits_of_texts(torch.cat(texts), lengths)
            for text, own in zip(texts, logits.split(lengths), strict=True):
                tally.add(text, own)
        return tally.counts()

    def public_baselines(self) -> Mapping[str, Callable[[NDArray[Any]], nn.Module]]:
        return {}

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        return torch.randint(self.vocabulary, (count, self.window + 1), generator=random)


_spellings = lru_cache(maxsize=1)(Spellings)
