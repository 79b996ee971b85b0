"""Next-word prediction as a task."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.loading import load_federation
from fedmeta.data.text.windows import PADDING
from fedmeta.kernels.compiling import Integers, kernel
from fedmeta.models.factory import build_from_factory
from fedmeta.models.lstm import LstmLanguageModel, is_as_built
from fedmeta.models.parts import WORD_TABLE
from fedmeta.models.settings import Architecture
from fedmeta.models.transformer import TransformerLanguageModel
from fedmeta.tasks.next_word.checks import SEES_ITS_TARGETS, checked_logits, require_table, sees_later_words
from fedmeta.tasks.next_word.cross_entropy import mean_cross_entropy
from fedmeta.tasks.next_word.ngrams import Bigram, Unigram
from fedmeta.tasks.next_word.scores import count_words, word_figures
from fedmeta.tasks.task import Batch, Counts, Figures, ScoredClient, Task, TaskTables, added, device_of

Ids = TypeVar("Ids", Tensor, NDArray[Any])
# About 12 MB of logits at a time.
_VALUES_PER_PIECE = 3_000_000


class NextWordTask(Task):
    """A window is `window + 1` token ids, each the target of the one before it. Negative ids are padding."""

    kind: Literal["language"] = "language"
    model: Architecture
    vocabulary: int = Field(ge=1)
    window: int = Field(ge=1)
    unknown_id: int | None = None
    """The model reads this token but is not taught to predict it, since that is always a miss."""

    is_network = True
    plugin_kind = "model"

    @classmethod
    def load(cls, tables: TaskTables, *, protected: bool, hold_out_clients: bool) -> Federation:
        return load_federation(
            tables.data, protected=protected, hold_out_clients=hold_out_clients, vocabulary=tables.vocabulary
        )

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        words = federation.vocabulary
        assert words is not None
        model, window = tables.model.architecture(), tables.data.window
        return cls(
            model=model, vocabulary=words.size + federation.awaited_words, window=window, unknown_id=words.unknown_id
        )

    @property
    def plugin(self) -> str | None:
        return None if self.model.is_built_in or self.model.is_pretrained else self.model.name

    def with_plugin(self, name: str) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"name": name})})

    @property
    def outputs(self) -> int:
        return min(self.vocabulary, self.model.predicted_words or self.vocabulary)

    def build_model(self) -> nn.Module:
        if self.model.name == "lstm":
            return LstmLanguageModel(self.vocabulary, self.outputs, self.model)
        if self.model.name == "transformer":
            return TransformerLanguageModel(self.vocabulary, self.outputs, self.window, self.model)
        return build_from_factory(self.model, self.vocabulary, window=self.window)

    def count_parameters(self) -> int:
        if self.model.name != "lstm":
            return super().count_parameters()
        embedding, hidden, layers = self.model.embedding, self.model.hidden, self.model.layers
        gate_inputs = embedding + (2 * layers - 1) * hidden + 2 * layers
        return self.vocabulary * embedding + 4 * hidden * gate_inputs + (hidden + 1) * self.outputs

    def values_per_window(self) -> int:
        attention = self.window * self.model.embedding if self.model.name == "transformer" else 0
        return self.window * max(self.outputs, 4 * self.model.hidden, self.model.embedding, attention)

    def logits(self, model: nn.Module, windows: Tensor) -> Tensor:
        logits: Tensor = model(windows[:, :-1].clamp(min=0).long())
        return logits

    def is_known(self, targets: Ids) -> Ids:
        known: Ids = (targets >= 0) & (targets < self.outputs) & (targets != self._unknown)
        return known

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        # A word with no word after it in its window is read, and has no gradient.
        used = (batch.windows[..., 1:] >= 0) & batch.present[..., None]
        return {WORD_TABLE: batch.windows[..., :-1].long().where(used, -1).flatten(1)}

    def tokens_and_targets(self, batch: Batch) -> tuple[Integers, Integers]:
        """Both [records, positions], with a record's windows end to end. A target that does not count is -1."""
        windows, present = batch.windows.numpy().astype(np.int64), batch.present.numpy()
        tokens, targets = _split(windows.reshape(present.size, -1), present.ravel(), self.outputs, self._unknown)
        return tokens.reshape(*present.shape[:-1], -1), targets.reshape(*present.shape[:-1], -1)

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each record's mean cross-entropy over its known words."""
        tokens, targets = map(torch.from_numpy, self.tokens_and_targets(batch))
        return mean_cross_entropy(model(tokens.view(-1, batch.windows.shape[-1] - 1).to(device_of(model))), targets)

    @property
    def measures(self) -> tuple[str, ...]:
        return ("accuracy", "top3_accuracy", "perplexity", "loss")

    @torch.no_grad()
    def score(self, model: nn.Module, client: ScoredClient) -> Counts:
        rows = 8 * max(1, _VALUES_PER_PIECE // (8 * self.values_per_window()))
        pieces = (torch.tensor(client.later[start : start + rows]) for start in range(0, len(client.later), rows))
        return added(count_words(self.logits(model, each), each[:, 1:], self.is_known(each[:, 1:])) for each in pieces)

    def figures(self, counts: Counts) -> Figures:
        return word_figures(counts)

    def merit(self, counts: Counts) -> float:
        return counts["first_guesses"] + counts["first_three_guesses"]

    def public_baselines(self) -> Mapping[str, Callable[[NDArray[Any]], nn.Module]]:
        return {"unigram": partial(Unigram, self), "bigram": partial(Bigram, self)}

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        """Half of the tokens are special, so they repeat too. The second window ends early."""
        special, shape = self.odd_windows()[:, 0], (count, self.window + 1)
        special = special[torch.randint(len(special), shape, generator=random)]
        is_special = torch.rand(shape, generator=random) < 0.5
        windows = special.where(is_special, torch.randint(self.outputs, shape, generator=random))
        windows[1:2, 2:] = PADDING
        return windows

    def odd_windows(self) -> Tensor:
        """Each repeats an id that a model may treat apart, and that random ones would miss."""
        special = sorted({each % self.vocabulary for each in (0, 1, 2, 3, -1, self._unknown)})
        return torch.tensor(special)[:, None].expand(-1, self.window + 1)

    def outputs_on(self, model: nn.Module, windows: Tensor) -> Tensor:
        return checked_logits(self.logits(model, windows), (len(windows), self.window, self.outputs))

    def is_known_independent(self, model: nn.Module) -> bool:
        return is_as_built(model)

    def review(self, model: nn.Module, *, chooses_rows: bool) -> list[str]:
        if chooses_rows:
            require_table(model, self.vocabulary)
        return [SEES_ITS_TARGETS] if sees_later_words(model, self.vocabulary, self.window) else []

    def for_audit(self) -> Task:
        """Noise and clipping treat every parameter alike, so a small LSTM tests them as well as any model."""
        model = Architecture(embedding=4, hidden=4, layers=min(2, self.model.layers))
        return NextWordTask(model=model, vocabulary=8, window=2)

    def canary(self) -> Tensor:
        return torch.arange(1, self.window + 2, dtype=torch.int32)

    @property
    def _unknown(self) -> int:
        return -1 if self.unknown_id is None else self.unknown_id


@kernel
def _split(windows: Integers, present: NDArray[np.bool_], outputs: int, unknown: int) -> tuple[Integers, Integers]:
    """Compiled, since a dozen small array operations in every step would cost a thirtieth of a phone's update."""
    tokens, targets = np.empty((2, len(windows), windows.shape[1] - 1), np.int64)
    for row in range(len(windows)):
        for t in range(windows.shape[1] - 1):
            target = windows[row, t + 1]
            tokens[row, t] = max(windows[row, t], 0)
            targets[row, t] = target if present[row] and 0 <= target < outputs and target != unknown else -1
    return tokens, targets
