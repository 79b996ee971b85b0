"""Looks a scenario's model over before any budget is spent."""

from dataclasses import dataclass

from torch import Tensor, nn

from fedmeta.data.federation.loaded import Federation
from fedmeta.errors import InputError
from fedmeta.models.language import LanguageTask
from fedmeta.models.spec import TaskSpec
from fedmeta.models.task import seeded_model
from fedmeta.runs.saved_weights import read_start
from fedmeta.scenario.schema import Scenario
from fedmeta.training.flat import has_tied_weights
from fedmeta.training.gradients.choice import Choice, choose_path, path_without_a_check
from fedmeta.training.independence import sees_later_words
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.plugins.loading import try_clipping_rule

MOST_PARAMETERS = 500_000_000


@dataclass(frozen=True)
class ModelCheck:
    parameters: int
    gradients: Choice
    start: Tensor | None = None
    """The saved weights that the run starts from."""
    warnings: tuple[str, ...] = ()


def check_model(scenario: Scenario, task: TaskSpec, federation: Federation, plugins: Plugins) -> ModelCheck:
    """Raises `InputError` for a model that is too large, or that cannot be trained privately."""
    parameters = task.count_parameters()
    if parameters > MOST_PARAMETERS:
        raise InputError(f"the model has {parameters:,} parameters; the limit is {MOST_PARAMETERS:,}")
    settings, client, preferred = scenario.model, scenario.client, scenario.simulation.gradients
    if settings.warm_start and federation.public_text is None:
        raise InputError("model.warm_start needs public text; give data.public or data.public_clients")
    # The LSTM and the convex models have no trial that could change their path, so `plan` need not build them.
    if settings.name == "lstm" and settings.weights is None and client.clipping is None:
        return ModelCheck(parameters, path_without_a_check(preferred))

    module, warnings = seeded_model(task, seed=0), []
    gradients = choose_path(module, task, preferred)
    try_clipping_rule(client, plugins, module)
    if isinstance(task, LanguageTask) and not settings.is_built_in:
        if client.chooses_rows:
            _require_table(module, task)
        if sees_later_words(module, task):
            warnings.append("The model's logits depend on later words, so it sees its targets and its scores are void.")
    if settings.weights is None:
        return ModelCheck(parameters, gradients, None, tuple(warnings))
    return ModelCheck(
        parameters, gradients, read_start(settings.weights, module, federation.vocabulary), tuple(warnings)
    )


def _require_table(module: nn.Module, task: LanguageTask) -> None:
    table = getattr(module, "embedding", None)
    is_table = isinstance(table, nn.Embedding) and table.weight.requires_grad and len(table.weight) >= task.vocabulary
    if not is_table or has_tied_weights(module):
        raise InputError(
            "client.adafest and client.embedding_rows need a model without tied weights, whose table of words is a "
            "trained nn.Embedding named `embedding`"
        )
