"""The built-in language model."""

import torch
from torch import Tensor, nn

from fedmeta.models.parts import has_tied_weights
from fedmeta.models.settings import Architecture

_CANDIDATE_DEVIATION = 0.08
_FORGET_BIAS = -4.0
_THROUGH_TWO_HALF_OPEN_GATES = 4.0


class LstmLanguageModel(nn.Module):
    """Token ids [rows, positions] to the next token's logits [rows, positions, outputs]."""

    def __init__(self, vocabulary: int, outputs: int, settings: Architecture) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, settings.embedding)
        self.lstm = nn.LSTM(settings.embedding, settings.hidden, settings.layers, batch_first=True)
        self.output = nn.Linear(settings.hidden, outputs)
        self._initialise_for_noise()

    @torch.no_grad()
    def _initialise_for_noise(self) -> None:
        """A private run takes few steps, and all layers share one clip bound and one noise level.

        Tiny embeddings behind large input weights get a fair share of each clipped gradient, and a word that is
        never trained adds next to nothing. A larger table has rarer words, which need a larger gain. The input
        reaches only the candidate, and the forget gate is closed, so the model starts on the previous word, the
        quickest thing to learn. Each later layer starts by passing its input on.
        """
        gain = self.embedding.num_embeddings**0.3  # Chosen on validation data, with 1,000 and 50,000 words.
        self.embedding.weight.mul_(_CANDIDATE_DEVIATION / gain)
        _, _, candidate, _ = self.lstm.get_parameter("weight_ih_l0").zero_().chunk(4)
        candidate.normal_(std=gain / self.lstm.input_size**0.5)
        for depth in range(1, self.lstm.num_layers):
            _, _, candidate, _ = self.lstm.get_parameter(f"weight_ih_l{depth}").zero_().chunk(4)
            candidate.fill_diagonal_(_THROUGH_TWO_HALF_OPEN_GATES)
        for depth in range(self.lstm.num_layers):
            _, forget, _, _ = self.lstm.get_parameter(f"bias_ih_l{depth}").chunk(4)
            forget.add_(_FORGET_BIAS)
        self.output.weight.mul_(2)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(tokens))
        logits: Tensor = self.output(states)
        return logits


def is_as_built(module: nn.Module) -> bool:
    """Whether it is the built-in LSTM, with no layer swapped, frozen or tied."""
    return (
        type(module) is LstmLanguageModel
        and [type(layer) for layer in module.children()] == [nn.Embedding, nn.LSTM, nn.Linear]
        and module.embedding.padding_idx is None
        and module.lstm.batch_first
        and not (module.lstm.bidirectional or module.lstm.proj_size)
        and all(parameter.requires_grad for parameter in module.parameters())
        and not has_tied_weights(module)
    )
