"""Which baselines a task has, and the jobs that score each."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fedmeta.data.records import Records
from fedmeta.evaluation import jobs
from fedmeta.evaluation.holdout import ScoredClient
from fedmeta.evaluation.jobs import Job, in_chunks
from fedmeta.evaluation.settings import Baseline, EvaluationSettings, PersonalizationSettings
from fedmeta.models.convex import ConvexTask
from fedmeta.models.spec import TaskSpec


class Work(NamedTuple):
    jobs: list[Job]
    depends_on: str = ""
    """The settings, beyond the task and the data, that change the score."""


def baselines_of(
    task: TaskSpec, clients: Sequence[ScoredClient], public: Records | None, settings: EvaluationSettings
) -> dict[Baseline, Work]:
    """The longest single job comes first. Those that need public text are left out when there is none."""
    if isinstance(task, ConvexTask):
        return {"alone": Work([partial(jobs.score_ridge, task, chunk) for chunk in in_chunks(clients)])}
    alone = Work([partial(jobs.score_alone, task, chunk) for chunk in in_chunks(clients)])
    if public is None:
        return {"alone": alone}
    personalization = settings.model_dump_json(include=set(PersonalizationSettings.model_fields))
    return {
        "public_only": Work(
            [partial(jobs.score_public_only, task, clients, public.windows, settings)], personalization
        ),
        "unigram": Work([partial(jobs.score_ngram, task, clients, public.windows, "unigram")]),
        "bigram": Work([partial(jobs.score_ngram, task, clients, public.windows, "bigram")]),
        "alone": alone,
    }
