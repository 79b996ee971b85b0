"""A small causal transformer, made only of layers that the fast path knows."""

import torch
from torch import Tensor, nn

from fedmeta.models.settings import Architecture

_EMBEDDING_DEVIATION = 0.1


class TransformerLanguageModel(nn.Module):
    """Token ids [rows, positions] to the next token's logits [rows, positions, outputs], for at most one window."""

    def __init__(self, vocabulary: int, outputs: int, window: int, settings: Architecture) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, settings.embedding)
        self.position = nn.Embedding(window, settings.embedding)
        self.blocks = nn.Sequential(*(_Block(settings) for _ in range(settings.layers)))
        self.norm = nn.LayerNorm(settings.embedding)
        self.output = nn.Linear(settings.embedding, outputs)
        # Small embeddings behind a layer norm get a fair share of each clipped gradient.
        nn.init.normal_(self.embedding.weight, std=_EMBEDDING_DEVIATION)
        nn.init.zeros_(self.position.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        # Every row looks its positions up, so that each record has its own gradient for them.
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        logits: Tensor = self.output(self.norm(self.blocks(self.embedding(tokens) + self.position(positions))))
        return logits


class _Block(nn.Module):
    def __init__(self, settings: Architecture) -> None:
        super().__init__()
        width, self.heads = settings.embedding, settings.heads
        self.before_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after_attention = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, settings.hidden), nn.ReLU(), nn.Linear(settings.hidden, width)
        )
        # A block starts by passing its input on, so the model starts on the previous word, the quickest thing to learn.
        for layer in (self.after_attention, self.feed_forward[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, states: Tensor) -> Tensor:
        queries, keys, values = self.before_attention(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        states = states + self.after_attention(_attend(queries, keys, values).transpose(1, 2).flatten(2))
        result: Tensor = states + self.feed_forward(states)
        return result


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal attention without BLAS, which rounds a row by its address, and so by the records before it."""
    positions, width = queries.shape[-2:]
    scores = ((queries * width**-0.5)[..., None, :] * keys[:, :, None]).sum(-1)
    is_later = torch.ones(positions, positions, dtype=torch.bool, device=scores.device).triu(1)
    shares: Tensor = scores.masked_fill(is_later, -torch.inf).softmax(-1)
    return (shares[..., None] * values[:, :, None]).sum(-2)
