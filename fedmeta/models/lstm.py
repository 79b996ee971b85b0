"""The built-in language model."""

import torch
from torch import Tensor, nn

from fedmeta.models.settings import ModelSettings

_EMBEDDING_DEVIATION = 0.1
_GATE_BIASES = (2.0, -3.0, 0.0, 2.0)  # input, forget, candidate, output


class LstmLanguageModel(nn.Module):
    """Token ids [rows, positions] to the next token's logits [rows, positions, outputs]."""

    def __init__(self, vocabulary: int, outputs: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, settings.embedding)
        self.lstm = nn.LSTM(settings.embedding, settings.hidden, settings.layers, batch_first=True)
        self.output = nn.Linear(settings.hidden, outputs)
        self._initialise_for_noise()

    @torch.no_grad()
    def _initialise_for_noise(self) -> None:
        """A private run takes few steps, and all layers share one clip bound and one noise level.

        Small embeddings behind large input weights get a fair share of each clipped gradient. Open input and
        output gates and a closed forget gate start the model on the previous word, the quickest thing to learn.
        """
        self.embedding.weight.mul_(_EMBEDDING_DEVIATION)
        self.lstm.get_parameter("weight_ih_l0").normal_(std=0.8 / (_EMBEDDING_DEVIATION * self.lstm.input_size**0.5))
        for depth in range(self.lstm.num_layers):
            self.lstm.get_parameter(f"bias_ih_l{depth}").view(4, -1).add_(torch.tensor(_GATE_BIASES)[:, None])
        self.output.weight.mul_(2)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(tokens))
        logits: Tensor = self.output(states)
        return logits
