"""What a user's own language model must do, besides keeping records apart."""

import torch
from torch import Tensor, nn

from fedmeta.errors import InputError
from fedmeta.models.parts import has_tied_weights

SEES_ITS_TARGETS = "The model's logits depend on later words, so it sees its targets and its scores are void."


def checked_logits(logits: object, expected: tuple[int, ...]) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape != expected:
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(f"the model returned {found}, not logits of shape {list(expected)}: rows, positions, tokens")
    return logits


@torch.no_grad()
def sees_later_words(module: nn.Module, vocabulary: int, window: int) -> bool:
    tokens = torch.zeros(2, window, dtype=torch.int64)
    tokens[1, -1] = vocabulary - 1
    first, second = module(tokens)[:, :-1]
    return not first.allclose(second, rtol=1e-4, atol=1e-5)


def require_table(module: nn.Module, vocabulary: int) -> None:
    table = getattr(module, "embedding", None)
    is_table = isinstance(table, nn.Embedding) and table.weight.requires_grad and len(table.weight) >= vocabulary
    if not is_table or has_tied_weights(module):
        raise InputError(
            "client.adafest and client.embedding_rows need a model without tied weights, whose table of words is a "
            "trained nn.Embedding named `embedding`"
        )
