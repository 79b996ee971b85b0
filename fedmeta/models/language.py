"""Next-word prediction as a task."""

from contextlib import suppress
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor, nn

from fedmeta.errors import InputError
from fedmeta.kernels.compiling import Integers, kernel
from fedmeta.models.cross_entropy import mean_cross_entropy
from fedmeta.models.factory import build_from_factory
from fedmeta.models.lstm import LstmLanguageModel
from fedmeta.models.settings import Architecture, ModelSettings
from fedmeta.models.task import Batch, device_of
from fedmeta.models.transformer import TransformerLanguageModel
from fedmeta.settings import Settings

Ids = TypeVar("Ids", Tensor, NDArray[Any])


class LanguageTask(Settings):
    """A window is `window + 1` token ids, each the target of the one before it. Negative ids are padding."""

    kind: Literal["language"] = "language"
    model: Architecture
    vocabulary: int = Field(ge=1)
    window: int = Field(ge=1)
    unknown_id: int | None = None
    """The model reads this token but is not taught to predict it, since that is always a miss."""

    @field_validator("model", mode="before")
    @classmethod
    def _leave_paths_out(cls, model: object) -> object:
        return model.architecture() if isinstance(model, ModelSettings) else model

    @property
    def outputs(self) -> int:
        return min(self.vocabulary, self.model.predicted_words or self.vocabulary)

    def build_model(self) -> nn.Module:
        if self.model.name == "lstm":
            return LstmLanguageModel(self.vocabulary, self.outputs, self.model)
        if self.model.name == "transformer":
            return TransformerLanguageModel(self.vocabulary, self.outputs, self.window, self.model)
        return build_from_factory(self.model, self.vocabulary, self.window)

    def count_parameters(self) -> int:
        """Without memory for the model, which may be too large to build."""
        embedding, hidden, layers = self.model.embedding, self.model.hidden, self.model.layers
        if self.model.name == "lstm":
            gate_inputs = embedding + (2 * layers - 1) * hidden + 2 * layers
            return self.vocabulary * embedding + 4 * hidden * gate_inputs + (hidden + 1) * self.outputs
        # A factory that reads values, as one that loads weights does, cannot run on the meta device.
        with suppress(InputError), torch.device("meta"):
            return _trainable(self.build_model())
        with torch.random.fork_rng(devices=[]):
            return _trainable(self.build_model())

    def values_per_window(self) -> int:
        attention = self.window * self.model.embedding if self.model.name == "transformer" else 0
        return self.window * max(self.outputs, 4 * self.model.hidden, self.model.embedding, attention)

    def logits(self, model: nn.Module, windows: Tensor) -> Tensor:
        logits: Tensor = model(windows[:, :-1].clamp(min=0).long())
        return logits

    def is_known(self, targets: Ids) -> Ids:
        known: Ids = (targets >= 0) & (targets < self.outputs) & (targets != self._unknown)
        return known

    @property
    def special_tokens(self) -> list[int]:
        """Ids that a model may treat apart, and that random ones would miss."""
        return sorted({each % self.vocabulary for each in (0, 1, 2, 3, -1, self._unknown)})

    def made_up_tokens(self, shape: tuple[int, ...], random: torch.Generator) -> Tensor:
        """Half of them are special, so they repeat too."""
        special = torch.tensor(self.special_tokens)[torch.randint(len(self.special_tokens), shape, generator=random)]
        return special.where(
            torch.rand(shape, generator=random) < 0.5, torch.randint(self.outputs, shape, generator=random)
        )

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        # A word with no word after it in its window is read, and has no gradient.
        used = (batch.windows[..., 1:] >= 0) & batch.present[..., None]
        return {"embedding.weight": batch.windows[..., :-1].long().where(used, -1).flatten(1)}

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


def _trainable(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
