"""A tuned encoder with a new output layer, which labels whole texts."""

import torch
from torch import Tensor, nn

from fedmeta.models.pretrained.identity import Base
from fedmeta.models.pretrained.passes import Pass, Use
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.models.settings import Architecture

# A trained value of the output layer counts this much. Stored models rely on it.
HEAD_SCALE = 2.0**-2


class _Head(nn.Module):
    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(labels, width)), nn.Parameter(torch.zeros(labels))

    def forward(self, current: Pass, features: Tensor) -> Tensor:
        scales = features.new_full((len(features), 1), HEAD_SCALE)
        return current.product(self.weight, features * HEAD_SCALE) + current.scaling(self.bias, scales)


class TunedEncoder(Tuning):
    """Token ids [rows, positions], padded at the end with -1, to logits [rows, labels].

    It is transformers' own classifier of its kind, with the identity as the layer between the first token's state and
    the activation.
    """

    def __init__(self, base: Base, settings: Architecture, labels: int) -> None:
        super().__init__(base, settings)
        config = self._files.config
        self.classifier = _Head(labels, config.hidden_size)
        self._activation = torch.relu if config.model_type == "distilbert" else torch.tanh
        self._kinds_of_segment = getattr(config, "type_vocab_size", 0)

    def forward(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        """`segments` is 1 for the tokens of a pair's second text, as `token_type_ids` is."""
        return self.read(tokens, segments)[1]

    def read(self, tokens: Tensor, segments: Tensor | None, uses: list[Use] | None = None) -> tuple[Tensor, Tensor]:
        """Each row's features and its logits."""
        is_text = tokens >= 0
        is_read, lengths = is_text if self.skips_padding else torch.ones_like(is_text), is_text.sum(1)
        read = is_read.sum(1)
        # Padding that is computed is a text of its own, so that the real one does not see it.
        texts = torch.stack([lengths, read - lengths], 1).flatten()
        inputs = {"input_ids": tokens.clamp(min=0)[is_read]}
        if self._kinds_of_segment:
            kinds = torch.zeros_like(tokens) if segments is None else segments
            inputs["token_type_ids"] = kinds.clamp(0, self._kinds_of_segment - 1)[is_read]
        with self._passing(texts[texts > 0].tolist(), uses, **inputs) as (states, current):
            features, firsts = self._activation(states.squeeze(0)), read.cumsum(0) - read
            return features[firsts], self.classifier(current, features)[firsts]
