"""The built-in classifiers: a language model's layers with an output for each label, pooled over a text."""

from torch import Tensor

from fedmeta.models.lstm import LstmLanguageModel
from fedmeta.models.transformer import TransformerLanguageModel


class LstmClassifier(LstmLanguageModel):
    """Token ids [rows, positions], padded at the end with -1, to logits [rows, labels]."""

    def forward(self, tokens: Tensor) -> Tensor:
        return _pooled(super().forward(tokens.clamp(min=0)), tokens)


class TransformerClassifier(TransformerLanguageModel):
    """The same. Its attention is causal, so no token sees the padding."""

    def forward(self, tokens: Tensor) -> Tensor:
        return _pooled(super().forward(tokens.clamp(min=0)), tokens)


def _pooled(logits: Tensor, tokens: Tensor) -> Tensor:
    """The sum over the root of the length. In a mean, one telling word of a long text would count for too little."""
    is_text = tokens[..., None] >= 0
    return logits.where(is_text, 0).sum(1) / is_text.sum(1).clamp(min=1).sqrt()
