"""Text classification as a task."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.loading import load_labelled
from fedmeta.data.federation.row_loader import labelled_layout_of
from fedmeta.data.readers.labels import MOST_LABELS
from fedmeta.data.readers.layout import Layout
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import PADDING
from fedmeta.errors import InputError
from fedmeta.models.classifiers import LstmClassifier, TransformerClassifier
from fedmeta.models.factory import build_from_factory
from fedmeta.models.parts import WORD_TABLE
from fedmeta.models.settings import Architecture
from fedmeta.tasks.classification.scores import confusion, count_labels, label_bits, label_figures
from fedmeta.tasks.next_word.checks import require_table
from fedmeta.tasks.next_word.cross_entropy import mean_cross_entropy
from fedmeta.tasks.settings import require_usable_labels
from fedmeta.tasks.task import Batch, Counts, Figures, ScoredClient, Task, TaskTables, added, device_of

_ROWS_SCORED_AT_ONCE = 32


class ClassificationTask(Task):
    """A window is one example: its label's code, and then `window` token ids. Negative ids are padding."""

    kind: Literal["classification"] = "classification"
    model: Architecture
    vocabulary: int = Field(ge=1)
    window: int = Field(ge=1)
    unknown_id: int | None = None
    labels: tuple[str, ...] = Field(min_length=2, max_length=MOST_LABELS, strict=False)
    multiple: bool = False
    """Whether a text has any number of the labels. Its code then has a bit for each, and else is its label's place."""
    pairs: bool = False

    is_network = True
    plugin_kind = "model"
    unused_keys: ClassVar[Mapping[str, str]] = {
        "model.predicted_words": "it predicts labels",
        "data.sliding_windows": "each row is a text with its own label",
    }

    @model_validator(mode="after")
    def _require_usable_labels(self) -> Self:
        require_usable_labels(self.labels, multiple=self.multiple)
        return self

    @classmethod
    def layout(cls, tables: TaskTables) -> Layout:
        assert tables.task.labels is not None
        return labelled_layout_of(tables.data, tables.task.labels, multiple=bool(tables.task.multiple))

    @classmethod
    def load(cls, tables: TaskTables, *, protected: bool, hold_out_clients: bool) -> Federation:
        return load_labelled(
            tables.data,
            cls.layout(tables),
            protected=protected,
            hold_out_clients=hold_out_clients,
            vocabulary=tables.vocabulary,
        )

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        assert federation.vocabulary is not None
        if federation.vocabulary.has_own_marks:
            raise InputError("data.tokenizer is an encoder's, and serves only that model; name it by model.pretrained")
        return cls(**fields_from(tables, federation.vocabulary))

    @property
    def plugin(self) -> str | None:
        return None if self.model.is_built_in or self.model.is_pretrained else self.model.name

    def with_plugin(self, name: str) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"name": name})})

    def build_model(self) -> nn.Module:
        if self.model.name == "lstm":
            return LstmClassifier(self.vocabulary, len(self.labels), self.model)
        if self.model.name == "transformer":
            return TransformerClassifier(self.vocabulary, len(self.labels), self.window, self.model)
        return build_from_factory(self.model, self.vocabulary, window=self.window, labels=len(self.labels))

    def values_per_window(self) -> int:
        attention = self.window * self.model.embedding if self.model.name == "transformer" else 0
        return self.window * max(len(self.labels), 4 * self.model.hidden, self.model.embedding, attention)

    def logits(self, model: nn.Module, tokens: Tensor) -> Tensor:
        """[rows, labels], of what `ExampleEncoder.tokens` gives."""
        logits: Tensor = model(tokens.long())
        return logits

    def chances(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multiple else logits.softmax(-1)

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        tokens = batch.windows[..., 1:].long()
        is_read = (tokens >= 0) & batch.present[..., None]
        return {WORD_TABLE: (tokens % self.vocabulary).where(is_read, -1).flatten(1)}

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        tokens = batch.windows[..., 1:].flatten(0, 1).to(device_of(model))
        return self._mean_losses(self.logits(model, tokens), batch)

    def _mean_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """`logits` has a row for each slot. Each of several labels is a choice between no and yes."""
        targets, is_present = batch.windows[..., 0].long(), batch.present
        if self.multiple:
            logits = torch.stack([torch.zeros_like(logits), logits], -1)
            targets, is_present = label_bits(targets, len(self.labels)), is_present[..., None]
        return mean_cross_entropy(logits, targets.where(is_present, -1).flatten(1))

    @property
    def measures(self) -> tuple[str, ...]:
        return ("accuracy", "macro_f1", "auc", "loss")

    @torch.no_grad()
    def score(self, model: nn.Module, client: ScoredClient) -> Counts:
        pieces = torch.tensor(client.later).split(_ROWS_SCORED_AT_ONCE) if len(client.later) else ()
        return added(
            count_labels(self.logits(model, each[:, 1:]), each[:, 0], multiple=self.multiple) for each in pieces
        )

    def figures(self, counts: Counts) -> Figures:
        return label_figures(counts, len(self.labels))

    def details(self, counts: Mapping[str, Counts]) -> dict[str, Any]:
        matrices = {name: confusion(each, len(self.labels), multiple=self.multiple) for name, each in counts.items()}
        return {"labels": list(self.labels), "multiple": self.multiple, "confusion": matrices}

    def merit(self, counts: Counts) -> float:
        return counts["right"]

    def own_baselines(self) -> Mapping[str, Callable[[ScoredClient], nn.Module]]:
        return {"majority": self._majority}

    def _majority(self, client: ScoredClient) -> nn.Module:
        """The client's own frequencies of the labels, with one added to each count."""
        codes, labels = torch.tensor(client.earlier[:, 0]).long(), len(self.labels)
        if not self.multiple:
            return _Constant((codes.bincount(minlength=labels) + 1).log())
        return _Constant(((label_bits(codes, labels).sum(0) + 1) / (len(codes) + 2)).logit())

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        """The second text ends early."""
        codes = torch.randint(
            2 ** len(self.labels) if self.multiple else len(self.labels), (count, 1), generator=random
        )
        windows = torch.cat([codes, torch.randint(self.vocabulary, (count, self.window), generator=random)], 1)
        windows[1:2, 2:] = PADDING
        return windows

    def outputs_on(self, model: nn.Module, windows: Tensor) -> Tensor:
        logits, expected = self.logits(model, windows[:, 1:]), [len(windows), len(self.labels)]
        if not isinstance(logits, Tensor) or list(logits.shape) != expected:
            found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"the model returned {found}, not logits of shape {expected}: rows, labels")
        return logits

    def review(self, model: nn.Module, *, chooses_rows: bool) -> list[str]:
        if chooses_rows:
            require_table(model, self.vocabulary)
        return []

    def for_audit(self) -> Task:
        model = Architecture(embedding=4, hidden=4, layers=min(2, self.model.layers))
        return ClassificationTask(model=model, vocabulary=8, window=3, labels=("no", "yes"), multiple=self.multiple)

    def canary(self) -> Tensor:
        return torch.from_numpy(np.array([1, *(np.arange(self.window) + 1) % self.vocabulary], np.int32))


def fields_from(tables: TaskTables, words: Vocabulary) -> dict[str, Any]:
    return {
        "model": tables.model.architecture(),
        "vocabulary": words.size,
        "window": tables.data.window,
        "unknown_id": words.unknown_id,
        "labels": tables.task.labels,
        "multiple": bool(tables.task.multiple),
        "pairs": tables.data.pair_column is not None,
    }


class _Constant(nn.Module):
    def __init__(self, logits: Tensor) -> None:
        super().__init__()
        self._logits = logits

    def forward(self, tokens: Tensor, *_: Tensor) -> Tensor:
        return self._logits.expand(len(tokens), -1)
