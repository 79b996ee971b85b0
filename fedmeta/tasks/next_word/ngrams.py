"""The counted baselines, as models from token ids to logits."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from torch import Tensor, nn

if TYPE_CHECKING:
    from fedmeta.tasks.next_word.task import NextWordTask


def _known_pairs(task: "NextWordTask", windows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    known = task.is_known(windows[:, 1:])
    return windows[:, :-1][known], windows[:, 1:][known]


class Unigram(nn.Module):
    """Word frequencies, with one added to each count."""

    def __init__(self, task: "NextWordTask", windows: NDArray[Any]) -> None:
        super().__init__()
        counts = np.bincount(_known_pairs(task, windows)[1], minlength=task.outputs) + 1
        self.chances = torch.tensor(counts / counts.sum(), dtype=torch.float32)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.chances.log().expand(*tokens.shape, -1)


class Bigram(Unigram):
    """Witten-Bell: a word's successors, backed off to the unigram by the number of distinct ones."""

    def __init__(self, task: "NextWordTask", windows: NDArray[Any]) -> None:
        super().__init__(task, windows)
        pairs = _known_pairs(task, windows)
        self._counts = coo_array((np.ones(len(pairs[0]), np.float32), pairs), (task.vocabulary, task.outputs)).tocsr()

    def forward(self, tokens: Tensor) -> Tensor:
        counts = torch.from_numpy(self._counts[tokens.flatten().numpy()].toarray())
        distinct = (counts > 0).sum(1, keepdim=True).clamp(min=1)
        return (counts + distinct * self.chances).log().view(*tokens.shape, -1)
