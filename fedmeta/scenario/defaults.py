"""The defaults of `[client]` and `[server]` that follow from a scenario's other tables."""

from typing import TYPE_CHECKING, Any

from fedmeta.training.settings import MOST_PARTICIPATIONS

if TYPE_CHECKING:
    from fedmeta.scenario.schema import Scenario

# How far a participation would move if every record's clipped gradient pointed the same way.
_CLIPPED_DISTANCE = 10.0
# Sign and Adam steps do not scale with the gradient, so the clip has no say in their rate.
_SCALE_FREE_RATE = 0.01
# Only the LSTM skips the slots that a short record leaves empty.
_LSTM_WINDOWS, _LSTM_WINDOWS_UNDER_SHARING = 4, 8
_BETAS_OF_FEW_ROUNDS = (0.5, 0.9)
_PRETRAINED_SGD_RATE = 0.1


def client_defaults(scenario: "Scenario") -> dict[str, Any]:
    windows = _LSTM_WINDOWS_UNDER_SHARING if scenario.privacy.secure_aggregation else _LSTM_WINDOWS
    defaults: dict[str, Any] = {"windows": windows} if scenario.trains_the_lstm else {}
    # Shared noise takes its batches from the roster.
    if (
        isinstance(scenario.client.nominal_records, int)
        and scenario.privacy.shared != "task_global"
        and not scenario.takes_adam_steps
    ):
        defaults["batch_size"] = scenario.client.nominal_records
    # No client's own noise depends on the count, and the server accounts only for the turns that the rounds give.
    if scenario.privacy.protect == ("global",) and scenario.privacy.global_.takes_turns and scenario.server.rounds:
        defaults["max_participations"] = min(scenario.server.rounds, MOST_PARTICIPATIONS)
    if scenario.client.optimizer != "sgd":
        defaults["learning_rate"] = _SCALE_FREE_RATE
    elif "task_global" in scenario.privacy.protect:
        defaults["learning_rate"] = _CLIPPED_DISTANCE / (scenario.privacy.task_global.clip * scenario.client.steps)
    elif scenario.model.is_pretrained:
        defaults["learning_rate"] = _PRETRAINED_SGD_RATE
    return defaults


def server_defaults(scenario: "Scenario") -> dict[str, Any]:
    """Whoever sets a rate is tuning by hand, and an automatic one would cancel their changes."""
    is_tuned = "learning_rate" in scenario.client.model_fields_set | scenario.server.model_fields_set
    has_few_rounds = scenario.privacy.secure_aggregation or scenario.takes_adam_steps
    defaults: dict[str, Any] = {"betas": _BETAS_OF_FEW_ROUNDS} if has_few_rounds else {}
    asks_for_sgd = scenario.server.momentum or scenario.server.with_defaults({"optimizer": "adam"}).optimizer == "sgd"
    if scenario.takes_adam_steps and not asks_for_sgd and "learning_rate" not in scenario.client.model_fields_set:
        return defaults | {"learning_rate": "auto", "optimizer": "adam"}
    if is_tuned or not scenario.trains_the_lstm:
        return defaults
    # Without a clip, a client far above the nominal size would throw plain SGD off.
    needs_adam = (not scenario.privacy.protect or scenario.privacy.secure_aggregation) and not scenario.server.momentum
    return defaults | {"learning_rate": "auto", **({"optimizer": "adam"} if needs_adam else {})}
