"""Next-word prediction by a pretrained model, in its own tokens."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor, nn

from fedmeta.data.digest import digest
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.loading import load_federation
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.models.pretrained.changes import ends_of
from fedmeta.models.pretrained.families import longest_text, start_token
from fedmeta.models.pretrained.files import TOKENIZER, BaseFiles, files_of, find_base
from fedmeta.models.pretrained.identity import Base
from fedmeta.models.pretrained.miniature import miniature_of
from fedmeta.models.pretrained.model import TunedModel
from fedmeta.models.pretrained.passes import Use
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.next_word.whole_words import Spellings, WordTally
from fedmeta.tasks.task import Batch, Counts, ScoredClient, TaskTables, whole_batch

# A longer pass is no quicker, and takes more memory.
_TOKENS_PER_PASS = 256


class PretrainedTask(NextWordTask):
    pretrained: Base

    @model_validator(mode="after")
    def _require_a_way_to_tune(self) -> Self:
        model = self.model
        if not (model.is_pretrained and model.tune and model.precision):
            raise ValueError("a task with a pretrained model says how that is tuned")
        if model.tune == "lora" and not (model.rank and model.adapted):
            raise ValueError("a task with LoRA gives its rank and its layers")
        return self

    @classmethod
    def load(cls, tables: TaskTables, *, protected: bool, hold_out_clients: bool) -> Federation:
        files = _named_in(tables)
        require_window(files, tables.data.window)
        federation = load_federation(
            tables.data, protected=protected, hold_out_clients=hold_out_clients, vocabulary=vocabulary_of_base(files)
        )
        public_text = federation.public_text if tables.model.warm_start else None
        return replace(
            federation, public_text=public_text, fingerprint=digest(federation.fingerprint, files.base.digest)
        )

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        files, model = _named_in(tables), tables.model.architecture()
        require_window(files, window := tables.data.window)
        words = vocabulary_of_base(files)
        return cls(
            model=model, vocabulary=words.size, window=window, unknown_id=words.unknown_id, pretrained=files.base
        )

    @property
    def base(self) -> Base:
        return self.pretrained

    def with_base(self, source: str) -> Self:
        return self.model_copy(update={"pretrained": self.pretrained.at(source)})

    def in_float32(self) -> Self:
        """For predictions that are the same on every processor, and in every export."""
        return self.model_copy(update={"model": self.model.model_copy(update={"precision": "float32"})})

    @property
    def words(self) -> Vocabulary:
        return vocabulary_of_base(files_of(self.base))

    @property
    def spellings(self) -> Spellings:
        return _spellings(self.words)

    def build_model(self) -> TunedModel:
        return TunedModel(self.base, self.model)

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        (rows,) = super().lookups(batch).values()
        return {f"{ends_of(files_of(self.base).skeleton)[0]}.added_weight": rows}

    def in_passes(self, batch: Batch) -> list[Batch]:
        """Consecutive records, with about as many tokens as one pass should have."""
        starts, held = list[int](), 0
        for record, tokens in enumerate(_lengths(batch).sum(1).tolist()):
            if not starts or (held and held + tokens > _TOKENS_PER_PASS):
                starts, held = [*starts, record], 0
            held += tokens
        return [Batch(*(part[start:stop] for part in batch)) for start, stop in pairwise([*starts, batch.size])]

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        assert isinstance(model, TunedModel)
        return self.losses_and_tokens(model, batch)[0]

    def losses_and_tokens(
        self, model: TunedModel, batch: Batch, uses: list[Use] | None = None
    ) -> tuple[Tensor, NDArray[np.int64]]:
        """Each record's mean cross-entropy, and the number of tokens that it has in the pass."""
        tokens, targets = self.tokens_and_targets(batch)
        lengths = _lengths(batch) if model.skips_padding else np.full(batch.present.shape, self.window)
        if not lengths.any():
            return 0 * next(model.parameters()).flatten()[:1].expand(batch.size), lengths.sum(1)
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

    def is_known_independent(self, model: nn.Module) -> bool:
        return True

    def review(self, model: nn.Module, *, chooses_rows: bool) -> list[str]:
        assert isinstance(model, TunedModel)
        table, head = map(model.changes.get, ends_of(files_of(self.base).skeleton))
        if chooses_rows and (table is None or table is head):
            raise InputError(
                'client.adafest and client.embedding_rows need model.tune = "embedding" or "all", and a pretrained '
                "model whose output layer is not tied to its table of tokens"
            )
        model.load_base()
        return []

    def for_audit(self) -> Self:
        """The same tuning of a tiny base, so that the audit goes through the packed path and its precision."""
        files = miniature_of(files_of(self.base))
        model = self.model.model_copy(update={"rank": self.model.rank and min(self.model.rank, 2)})
        return type(self)(model=model, vocabulary=files.config.vocab_size, window=4, pretrained=files.base)


def require_window(files: BaseFiles, window: int) -> None:
    if window >= (longest := longest_text(files.config)):
        raise InputError(
            f"data.window is {window}; it must be below {longest:,}, the most that {files.base.name} reads"
        )


@lru_cache(maxsize=2)
def vocabulary_of_base(files: BaseFiles) -> Vocabulary:
    name = files.base.name
    if (start := start_token(files.config)) is None:
        raise InputError(f"the pretrained model {name!r} names no bos_token_id or eos_token_id to start a text with")
    vocabulary = Vocabulary.from_file(files.folder / TOKENIZER, start_id=start)
    if vocabulary.size > files.config.vocab_size:
        raise InputError(
            f"the tokenizer of the pretrained model {name!r} has {vocabulary.size:,} tokens, and its weights are for "
            f"{files.config.vocab_size:,}"
        )
    return vocabulary


_spellings = lru_cache(maxsize=1)(Spellings)


def _named_in(tables: TaskTables) -> BaseFiles:
    assert tables.model.pretrained is not None
    return find_base(tables.model.pretrained)


def _lengths(batch: Batch) -> NDArray[np.int64]:
    """[records, slots]: how many targets each window has."""
    lengths: NDArray[np.int64] = (batch.windows.numpy()[..., 1:] >= 0).sum(-1) * batch.present.numpy()
    return lengths
