"""What each task is scored by: next-word accuracy and perplexity, or excess risk."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import singledispatch
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from fedmeta.evaluation.holdout import ScoredClient
from fedmeta.models.convex import ConvexTask
from fedmeta.models.language import LanguageTask
from fedmeta.models.task import Task
from fedmeta.training.batches import records_per_piece


@dataclass(frozen=True)
class Score:
    """Counts that add up over clients. An unknown word is a miss, and is left out of the perplexity."""

    words: int = 0
    known_words: int = 0
    first_guesses: int = 0
    first_three_guesses: int = 0
    entropy: float = 0.0
    optima: int = 0
    """Clients that were scored against their known optimum."""
    excess_risk: float = 0.0

    def __add__(self, other: "Score") -> "Score":
        return Score(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def loss(self) -> float | None:
        """The mean excess risk of a client, or else the mean cross-entropy of a known word. None once diverged."""
        total, count = (self.excess_risk, self.optima) if self.optima else (self.entropy, self.known_words)
        return total / count if count and math.isfinite(total) else None

    @property
    def accuracy(self) -> float | None:
        return self.first_guesses / self.words if self.words else None

    @property
    def top3_accuracy(self) -> float | None:
        return self.first_three_guesses / self.words if self.words else None

    @property
    def perplexity(self) -> float | None:
        """None without a known word, and for a model that has diverged."""
        if not self.known_words or not self.entropy / self.known_words < 700:
            return None
        return math.exp(self.entropy / self.known_words)


@dataclass(frozen=True)
class PooledScore(Score):
    """The sum of some clients' scores, which it keeps by their ids."""

    by_client: Mapping[str, Score] = field(kw_only=True)

    @classmethod
    def of(cls, by_client: Mapping[str, Score]) -> "PooledScore":
        return cls(*astuple(sum(by_client.values(), Score())), by_client=by_client)


@singledispatch
def score_client(task: Task, model: nn.Module, client: ScoredClient) -> Score:
    """The model on one client's held-out data, by the measure that belongs to the task."""
    raise NotImplementedError(f"{type(task).__name__} has no score")


@score_client.register
def _score_words(task: LanguageTask, model: nn.Module, client: ScoredClient) -> Score:
    return score_model(task, model, client.later)


@score_client.register
def _score_risk(task: ConvexTask, model: nn.Module, client: ScoredClient) -> Score:
    if not len(client.later):
        return Score()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    risk = task.excess_risk(weights, torch.tensor(client.optimum), torch.tensor(client.later))
    return Score(optima=1, excess_risk=risk)


@torch.no_grad()
def score_model(task: LanguageTask, model: nn.Module, windows: NDArray[Any]) -> Score:
    total = Score()
    rows = records_per_piece(task, slots=1)
    for start in range(0, len(windows), rows):
        piece = torch.tensor(windows[start : start + rows])
        known = task.is_known(piece[:, 1:])
        logits, targets = task.logits(model, piece)[known], piece[:, 1:][known].long()
        hits = logits.topk(min(3, task.outputs)).indices == targets[:, None]
        total += Score(
            words=int((piece[:, 1:] >= 0).sum()),
            known_words=len(targets),
            first_guesses=int(hits[:, 0].sum()),
            first_three_guesses=int(hits.sum()),
            entropy=float(nn.functional.cross_entropy(logits, targets, reduction="sum")),
        )
    return total
