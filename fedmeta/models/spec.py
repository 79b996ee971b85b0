"""The tasks that a plan or a model file can name."""

from fedmeta.models.convex import LogisticTask, QuadraticTask
from fedmeta.models.language import LanguageTask

TaskSpec = LanguageTask | QuadraticTask | LogisticTask
