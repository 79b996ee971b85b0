"""Next-word prediction as a task."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from fedmeta.models.cross_entropy import cross_entropy
from fedmeta.models.lstm import LstmLanguageModel
from fedmeta.models.settings import ModelSettings
from fedmeta.models.task import Batch
from fedmeta.settings import Settings


class LanguageTask(Settings):
    """A window is `window + 1` token ids, each the target of the one before it. Negative ids are padding."""

    kind: Literal["language"] = "language"
    model: ModelSettings
    vocabulary: int = Field(ge=1)
    window: int = Field(ge=1)
    unknown_id: int | None = None
    """The model reads this token but is not taught to predict it, since that is always a miss."""

    @property
    def outputs(self) -> int:
        return min(self.vocabulary, self.model.predicted_words or self.vocabulary)

    def build_model(self) -> nn.Module:
        return LstmLanguageModel(self.vocabulary, self.outputs, self.model)

    def count_parameters(self) -> int:
        """Without building the model, which may be too large to build."""
        embedding, hidden, layers = self.model.embedding, self.model.hidden, self.model.layers
        gate_inputs = embedding + (2 * layers - 1) * hidden + 2 * layers
        return self.vocabulary * embedding + 4 * hidden * gate_inputs + (hidden + 1) * self.outputs

    def values_per_window(self) -> int:
        return self.window * max(self.outputs, 4 * self.model.hidden)

    def logits(self, model: nn.Module, windows: Tensor) -> Tensor:
        logits: Tensor = model(windows[:, :-1].clamp(min=0).long())
        return logits

    def is_known(self, targets: Tensor) -> Tensor:
        return (
            (targets >= 0)
            & (targets < self.outputs)
            & (targets != (-1 if self.unknown_id is None else self.unknown_id))
        )

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        # A word with no word after it in its window is read, and has no gradient.
        used = (batch.windows[..., 1:] >= 0) & batch.present[..., None]
        return {"embedding.weight": batch.windows[..., :-1].long().where(used, -1).flatten(1)}

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each record's mean cross-entropy over its known words."""
        targets = batch.windows[..., 1:].long()
        counted = (self.is_known(targets) & batch.present[..., None]).flatten(1)
        logits = self.logits(model, batch.windows.flatten(0, 1))
        entropies = cross_entropy(logits.flatten(0, 1), targets.flatten(1).where(counted, -1).flatten())
        return entropies.view_as(counted).sum(1) / counted.sum(1).clamp(min=1)
