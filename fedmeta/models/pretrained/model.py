"""A pretrained model with its trained changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.models.pretrained.changes import changes_for, ends_of, is_transposed
from fedmeta.models.pretrained.files import files_of
from fedmeta.models.pretrained.head import losses_through
from fedmeta.models.pretrained.identity import Base
from fedmeta.models.pretrained.loading import frozen_base
from fedmeta.models.pretrained.passes import CURRENT, Pass, Use
from fedmeta.models.pretrained.products import ROWS_PER_BLOCK, FrozenAffine, has_fast_bfloat16
from fedmeta.models.settings import Architecture


class TunedModel(nn.Module):
    """Token ids [rows, positions] to the next token's logits [rows, positions, tokens].

    Its own tensors are the changes alone, under the names of the base's layers. The base is read at its first use.
    """

    def __init__(self, base: Base, settings: Architecture) -> None:
        super().__init__()
        self.base, self._precision, self._files = base, settings.precision, files_of(base)
        self.skips_padding = True
        """If not, a batch of windows takes the same work whatever it holds."""
        self.changes = changes_for(self._files.skeleton, settings)
        self._tunes_its_head = ends_of(self._files.skeleton)[1] in self.changes
        for name, change in self.changes.items():
            if not any(change is each for each in self.modules()):
                self._register(name, change)

    def forward(self, tokens: Tensor) -> Tensor:
        rows, positions = tokens.shape
        logits = self.logits_of_texts(tokens.flatten(), [positions] * rows)
        return logits.view(rows, positions, -1)

    def load_base(self) -> Any:
        """Raises `InputError` if its weights are damaged."""
        device = next(self.parameters()).device
        return frozen_base(self._files, device, self._precision == "auto" and has_fast_bfloat16(device))

    def logits_of_texts(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        """The texts lie end to end, and none sees another."""
        with self._passing(tokens, lengths, None) as (states, head):
            logits: Tensor = head(states)
        return logits.squeeze(0)[: len(tokens)]

    def losses_of_texts(self, tokens: Tensor, lengths: list[int], targets: Tensor, uses: list[Use] | None) -> Tensor:
        """Each token's cross-entropy, or zero where its target is -1."""
        with self._passing(tokens, lengths, uses) as (states, head):
            wanted = functional.pad(targets, (0, states.shape[1] - len(tokens)), value=-1).to(states.device)
            if self._tunes_its_head:
                losses = functional.cross_entropy(head(states).squeeze(0), wanted, ignore_index=-1, reduction="none")
            else:
                losses = losses_through(head.matrix, states.squeeze(0), wanted)
        return losses[: len(tokens)]

    @contextmanager
    def _passing(
        self, tokens: Tensor, lengths: list[int], uses: list[Use] | None
    ) -> Iterator[tuple[Tensor, FrozenAffine]]:
        """Gives the last block's states, with rows of filling after those of the tokens, and the output layer."""
        device, filling = next(self.parameters()).device, (0, -len(tokens) % ROWS_PER_BLOCK)
        model = self.load_base()
        positions = torch.cat([torch.arange(length) for length in lengths])
        tokens, positions = (functional.pad(each.long(), filling)[None].to(device) for each in (tokens, positions))
        outer = CURRENT.set(Pass(lengths, self.changes, uses))
        try:
            body = model.base_model(input_ids=tokens, position_ids=positions, use_cache=False)
            yield body.last_hidden_state, model.get_output_embeddings()
        finally:
            CURRENT.reset(outer)

    def additions(self) -> dict[str, Tensor]:
        """What tuning has added to each of the base's parameters, by its name and in its shape."""
        layer_at = self._files.skeleton.get_submodule
        return {
            f"{name}.{part}": values.T if part == "weight" and is_transposed(layer_at(name)) else values
            for name, change in self.changes.items()
            for part, values in change.additions().items()
        }

    def _register(self, name: str, change: nn.Module) -> None:
        *path, last = name.split(".")
        parent: nn.Module = self
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, nn.Module())
            parent = parent.get_submodule(step)
        parent.add_module(last, change)
