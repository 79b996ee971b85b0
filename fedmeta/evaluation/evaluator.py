"""Scores a meta-model and the baselines on the same held-out data."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from torch import Tensor

from fedmeta.evaluation import jobs
from fedmeta.evaluation.cache import ScoreCache
from fedmeta.evaluation.holdout import Holdout
from fedmeta.evaluation.jobs import Scores
from fedmeta.evaluation.scores import Score
from fedmeta.evaluation.settings import Baseline
from fedmeta.models.language import LanguageTask

Job = Callable[[], Scores]
_JOBS_PER_SCORE = 16


class Evaluator:
    def __init__(
        self, task: LanguageTask, holdout: Holdout, run_all: Callable[[Iterable[Job]], Iterator[Scores]]
    ) -> None:
        self._task, self._settings, self._run_all = task, holdout.settings, run_all
        self._public = holdout.federation.public_text
        self.clients = holdout.scored_clients()
        self._chunks = [self.clients[i::_JOBS_PER_SCORE] for i in range(min(_JOBS_PER_SCORE, len(self.clients)))]

    def score(self, weights: Tensor) -> Scores:
        """`meta` and `personalized`. Empty when no client is scored."""
        values = weights.numpy()
        return self._total(
            partial(jobs.score_meta_model, self._task, chunk, values, self._settings) for chunk in self._chunks
        )

    def baselines(self) -> Scores:
        """Those that need public text are left out when there is none."""
        if not self.clients:
            return {}
        # public_only is the longest single job, so it starts first.
        names = sorted(self._settings.baselines, key=lambda name: name != "public_only")
        names = [name for name in names if name == "alone" or self._public is not None]
        cache = self._cache()
        cached: Scores = {name: score for name in names if (score := cache.get(self._key(name))) is not None}
        fresh = self._total(job for name in names if name not in cached for job in self._jobs(name))
        for name, score in fresh.items():
            cache.put(self._key(name), score)
        return cached | fresh

    def _jobs(self, name: Baseline) -> list[Job]:
        if name == "alone":
            return [partial(jobs.score_alone, self._task, chunk) for chunk in self._chunks]
        assert self._public is not None
        if name == "public_only":
            return [partial(jobs.score_public_only, self._task, self.clients, self._public.windows, self._settings)]
        return [partial(jobs.score_ngram, self._task, self.clients, self._public.windows, name)]

    def _total(self, work: Iterable[Job]) -> Scores:
        totals: Scores = {}
        for scores in self._run_all(work):
            for name, score in scores.items():
                totals[name] = totals.get(name, Score()) + score
        return totals

    def _cache(self) -> ScoreCache:
        arrays = [windows for client in self.clients for windows in client]
        arrays.append(np.empty(0) if self._public is None else self._public.windows)
        return ScoreCache(self._task.model_dump_json().encode(), *(array.tobytes() for array in arrays))

    def _key(self, name: str) -> str:
        personalisation = self._settings.model_dump_json(include={"steps", "learning_rate", "batch_size"})
        return name + personalisation if name == "public_only" else name
