"""A tuned causal language model."""

from torch import Tensor
from torch.nn import functional

from fedmeta.models.pretrained.changes import ends_of
from fedmeta.models.pretrained.head import losses_through
from fedmeta.models.pretrained.identity import Base
from fedmeta.models.pretrained.passes import Use
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.models.settings import Architecture


class TunedModel(Tuning):
    """Token ids [rows, positions] to the next token's logits [rows, positions, tokens]."""

    def __init__(self, base: Base, settings: Architecture) -> None:
        super().__init__(base, settings)
        self._tunes_its_head = ends_of(self._files.skeleton)[1] in self.changes

    def forward(self, tokens: Tensor) -> Tensor:
        rows, positions = tokens.shape
        return self.logits_of_texts(tokens.flatten(), [positions] * rows).view(rows, positions, -1)

    def logits_of_texts(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        """The texts lie end to end, and none sees another."""
        with self._passing(lengths, None, input_ids=tokens) as (states, _):
            logits: Tensor = self.load_base().get_output_embeddings()(states)
        return logits.squeeze(0)[: len(tokens)]

    def losses_of_texts(self, tokens: Tensor, lengths: list[int], targets: Tensor, uses: list[Use] | None) -> Tensor:
        """Each token's cross-entropy, or zero where its target is -1."""
        head = self.load_base().get_output_embeddings()
        with self._passing(lengths, uses, input_ids=tokens) as (states, _):
            wanted = functional.pad(targets, (0, states.shape[1] - len(tokens)), value=-1).to(states.device)
            if self._tunes_its_head:
                losses = functional.cross_entropy(head(states).squeeze(0), wanted, ignore_index=-1, reduction="none")
            else:
                losses = losses_through(head.matrix, states.squeeze(0), wanted)
        return losses[: len(tokens)]
