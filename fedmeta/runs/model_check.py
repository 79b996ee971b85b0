"""Looks a scenario's model over before any budget is spent."""

from dataclasses import dataclass

from torch import Tensor

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.models.pretrained.families import count_weights
from fedmeta.models.pretrained.files import files_of
from fedmeta.models.pretrained.memory import memory_to_tune, require_memory
from fedmeta.models.settings import ModelSettings
from fedmeta.runs.saved_weights import read_start
from fedmeta.simulation.launch import default_workers
from fedmeta.simulation.settings import SimulationSettings
from fedmeta.tasks.settings import CLASSIFICATION
from fedmeta.tasks.task import Task, seeded_model
from fedmeta.training.gradients.choice import Choice, GradientPath, choose_path, path_without_a_check
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.plugins.loading import try_clipping_rule
from fedmeta.training.settings import TrainingSettings

MOST_PARAMETERS = 500_000_000


@dataclass(frozen=True)
class ModelCheck:
    parameters: int
    gradients: Choice
    start: Tensor | None = None
    """The saved weights that the run starts from."""
    warnings: tuple[str, ...] = ()


def check_model(
    task: Task,
    settings: ModelSettings,
    client: TrainingSettings,
    preferred: GradientPath,
    federation: Federation,
    plugins: Plugins,
) -> ModelCheck:
    """Raises `InputError` for a model that is too large, or that cannot be trained privately."""
    parameters = task.count_parameters()
    if parameters > MOST_PARAMETERS:
        raise InputError(f"the model has {parameters:,} parameters; the limit is {MOST_PARAMETERS:,}")
    if settings.warm_start and federation.public_text is None:
        raise InputError("model.warm_start needs public text; give data.public or data.public_clients")
    # The LSTM and the convex models have no trial that could change their path, so `plan` need not build them.
    is_plain = not (task.plugin or task.kind == CLASSIFICATION) and settings.name == "lstm"
    if is_plain and settings.weights is None and client.clipping is None:
        return ModelCheck(parameters, path_without_a_check(preferred))

    module = seeded_model(task, seed=0)
    gradients = choose_path(module, task, preferred)
    try_clipping_rule(client, plugins, module)
    warnings = task.review(module, chooses_rows=client.chooses_rows) if task.plugin or task.base else []
    start = None if settings.weights is None else read_start(settings.weights, module, federation.vocabulary)
    return ModelCheck(parameters, gradients, start, tuple(warnings))


def require_room_to_tune(task: Task, parameters: int, simulation: SimulationSettings) -> None:
    """Each worker holds a pretrained model, and so does the process that has tried it."""
    if task.base is None or simulation.address is not None:
        return
    each = memory_to_tune(count_weights(files_of(task.base).skeleton), parameters)
    workers = default_workers() if simulation.workers is None else simulation.workers
    what = f"tuning {task.base.name!r} with simulation.workers = {workers}"
    require_memory(each * (1 + workers), what, "take fewer workers, a smaller model, or LoRA")
