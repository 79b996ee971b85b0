"""Text classification by a pretrained encoder, in its own tokens."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmeta.data.federation.loaded import Federation
from fedmeta.models.pretrained.encoder import HEAD_SCALE, TunedEncoder
from fedmeta.models.pretrained.passes import Use
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.tasks.classification.task import ClassificationTask, fields_from
from fedmeta.tasks.task import Batch, ScoredClient, TaskTables, whole_batch
from fedmeta.tasks.tuning import TuningTask, tokens_by_slot, vocabulary_of_base

_PROBE_ITERATIONS, _ROWS_READ_AT_ONCE = 100, 32


class EncoderTask(TuningTask, ClassificationTask):
    kind: Literal["classification"] = "classification"
    tunes_an_encoder = True

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        files = cls._base_named_in(tables)
        return cls(**fields_from(tables, vocabulary_of_base(files)), pretrained=files.base)

    def build_model(self) -> TunedEncoder:
        return TunedEncoder(self.base, self.model, len(self.labels))

    def logits(self, model: nn.Module, tokens: Tensor) -> Tensor:
        logits: Tensor = model(*self._ids_and_segments(tokens))
        return logits

    def losses_and_tokens(
        self, model: Tuning, batch: Batch, uses: list[Use] | None = None
    ) -> tuple[Tensor, NDArray[np.int64]]:
        assert isinstance(model, TunedEncoder)
        lengths = tokens_by_slot(batch) if model.skips_padding else np.full(batch.present.shape, self.window)
        (slots,) = torch.from_numpy(lengths).flatten().nonzero(as_tuple=True)
        _, read = model.read(*self._ids_and_segments(batch.windows.flatten(0, 1)[slots, 1:]), uses)
        logits = torch.zeros(lengths.size, len(self.labels)).index_copy(0, slots, read.cpu())
        return self._mean_losses(logits, batch), lengths.sum(1)

    def own_baselines(self) -> Mapping[str, Callable[[ScoredClient], nn.Module]]:
        return {**super().own_baselines(), "pretrained": self._probe}

    def _probe(self, client: ScoredClient) -> nn.Module:
        """The encoder as it is, with logistic regression on the client's own examples as its output layer."""
        untuned = self.model.model_copy(update={"tune": "head"})
        model, examples = TunedEncoder(self.base, untuned, len(self.labels)), torch.tensor(client.earlier)
        if not len(examples):
            return model
        with torch.no_grad():
            pieces = examples[:, 1:].split(_ROWS_READ_AT_ONCE)
            features = torch.cat([model.read(*self._ids_and_segments(each))[0] for each in pieces])
        head, batch = model.classifier, whole_batch(examples[:, None])
        optimizer = torch.optim.LBFGS(head.parameters(), max_iter=_PROBE_ITERATIONS, line_search_fn="strong_wolfe")

        def penalised_loss() -> Tensor:
            optimizer.zero_grad()
            weight, bias = HEAD_SCALE * head.weight, HEAD_SCALE * head.bias
            losses = self._mean_losses(features @ weight.T + bias, batch)
            loss = (losses.sum() + weight.square().sum() / 2) / len(examples)
            loss.backward()
            return loss

        optimizer.step(penalised_loss)
        return model

    def for_audit(self) -> Self:
        return super().for_audit().model_copy(update={"labels": ("no", "yes"), "pairs": False})

    def _ids_and_segments(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        is_second = tokens >= self.vocabulary
        return tokens.long() - self.vocabulary * is_second, is_second.long()
