"""Scores a meta-model and the baselines on the same held-out data."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from torch import Tensor

from fedmeta.evaluation.baselines import baselines_of
from fedmeta.evaluation.cache import BaselineCache
from fedmeta.evaluation.holdout import Holdout
from fedmeta.evaluation.jobs import ClientScores, Job, Scores, in_chunks, score_meta_model
from fedmeta.evaluation.scores import PooledScore
from fedmeta.models.spec import TaskSpec


class Evaluator:
    def __init__(
        self, task: TaskSpec, holdout: Holdout, run_all: Callable[[Iterable[Job]], Iterator[ClientScores]]
    ) -> None:
        self._task, self._settings, self._run_all = task, holdout.settings, run_all
        self._public = holdout.federation.public_text
        self.clients = holdout.scored_clients()
        self._ids = [client.id for client in self.clients]

    def score(self, weights: Tensor) -> Scores:
        """`meta` and `personalized`. Empty when no client is scored."""
        values = weights.numpy()
        return self._total(
            partial(score_meta_model, self._task, chunk, values, self._settings) for chunk in in_chunks(self.clients)
        )

    def baselines(self) -> Scores:
        """Those of the settings that the task and its data allow."""
        if not self.clients or not self._settings.baselines:
            return {}
        offered = baselines_of(self._task, self.clients, self._public, self._settings)
        wanted = {str(name): work for name, work in offered.items() if name in self._settings.baselines}
        cache, keys = self._cache(), {name: name + work.depends_on for name, work in wanted.items()}
        cached = {
            name: PooledScore.of(dict(zip(self._ids, scores, strict=True)))
            for name, key in keys.items()
            if len(scores := cache.scores(key) or []) == len(self._ids)
        }
        fresh = self._total(job for name, work in wanted.items() if name not in cached for job in work.jobs)
        for name, score in fresh.items():
            cache.keep_scores(keys[name], score.by_client.values())
        return cached | fresh

    def _total(self, work: Iterable[Job]) -> Scores:
        gathered: ClientScores = {}
        for scores in self._run_all(work):
            for name, by_client in scores.items():
                gathered.setdefault(name, {}).update(by_client)
        return {name: PooledScore.of({id_: each[id_] for id_ in self._ids}) for name, each in gathered.items()}

    def _cache(self) -> BaselineCache:
        parts = (array for client in self.clients for array in (client.earlier, client.later, client.optimum))
        public = np.empty(0) if self._public is None else self._public.windows
        return BaselineCache(self._task, *(array for array in parts if array is not None), public)
