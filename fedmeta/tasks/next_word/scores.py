"""Next-word accuracy and perplexity. An unknown word is a miss, and is left out of the loss and the perplexity."""

import math

from torch import Tensor, nn

from fedmeta.tasks.task import Counts, Figures, ratio

_LARGEST_EXPONENT = 700


def count_words(logits: Tensor, targets: Tensor, is_known: Tensor) -> Counts:
    logits, known = logits[is_known], targets[is_known].long()
    hits = logits.topk(min(3, logits.shape[-1])).indices == known[:, None]
    return {
        "words": int((targets >= 0).sum()),
        "known_words": len(known),
        "first_guesses": int(hits[:, 0].sum()),
        "first_three_guesses": int(hits.sum()),
        "loss": float(nn.functional.cross_entropy(logits, known, reduction="sum")),
    }


def word_figures(counts: Counts) -> Figures:
    loss = ratio(counts["loss"], counts["known_words"])
    return {
        "loss": loss,
        "accuracy": ratio(counts["first_guesses"], counts["words"]),
        "top3_accuracy": ratio(counts["first_three_guesses"], counts["words"]),
        "perplexity": math.exp(loss) if loss is not None and loss < _LARGEST_EXPONENT else None,
    }
