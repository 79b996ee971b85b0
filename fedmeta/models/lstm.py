"""The built-in language model."""

from torch import Tensor, nn

from fedmeta.models.settings import ModelSettings


class LstmLanguageModel(nn.Module):
    """Token ids [rows, positions] to the next token's logits [rows, positions, vocabulary]."""

    def __init__(self, vocabulary: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, settings.embedding)
        self.lstm = nn.LSTM(settings.embedding, settings.hidden, settings.layers, batch_first=True)
        self.output = nn.Linear(settings.hidden, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(tokens))
        logits: Tensor = self.output(states)
        return logits
