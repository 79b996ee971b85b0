"""Next-word prediction as a task."""

from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from fedmeta.models.cross_entropy import mean_cross_entropy
from fedmeta.models.lstm import LstmLanguageModel
from fedmeta.models.settings import ModelSettings
from fedmeta.models.task import Batch
from fedmeta.settings import Settings

Ids = TypeVar("Ids", Tensor, NDArray[Any])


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
        logits: Tensor = model(torch.from_numpy(np.maximum(windows.numpy()[:, :-1], 0, dtype=np.int64)))
        return logits

    def is_known(self, targets: Ids) -> Ids:
        unknown = -1 if self.unknown_id is None else self.unknown_id
        known: Ids = (targets >= 0) & (targets < self.outputs) & (targets != unknown)
        return known

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        # A word with no word after it in its window is read, and has no gradient.
        used = (batch.windows[..., 1:] >= 0) & batch.present[..., None]
        return {"embedding.weight": batch.windows[..., :-1].long().where(used, -1).flatten(1)}

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each record's mean cross-entropy over its known words."""
        # NumPy's small operations cost a fraction of torch's, and this runs in every step.
        targets = batch.windows.numpy()[..., 1:].astype(np.int64)
        targets[~(self.is_known(targets) & batch.present.numpy()[..., None])] = -1
        return mean_cross_entropy(self.logits(model, batch.windows.flatten(0, 1)), targets.reshape(batch.size, -1))
