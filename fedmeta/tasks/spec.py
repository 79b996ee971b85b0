"""The tasks that a scenario, a plan or a model file can name."""

from fedmeta.tasks.convex.task import LogisticTask, QuadraticTask
from fedmeta.tasks.next_word.pretrained import PretrainedTask
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.plugin import PluginTask
from fedmeta.tasks.settings import NEXT_WORD

TaskSpec = PretrainedTask | NextWordTask | QuadraticTask | LogisticTask | PluginTask
BUILT_IN_TASKS: dict[str, type[TaskSpec]] = {
    NEXT_WORD: NextWordTask,
    "quadratic": QuadraticTask,
    "logistic": LogisticTask,
}
