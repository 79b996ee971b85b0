"""What an audit adds for a pretrained model: its stand-in, and a check that packed records stay apart."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from fedmeta.data.text.windows import PADDING
from fedmeta.errors import FedmetaError
from fedmeta.runs.preparation import Preparation, prepare
from fedmeta.scenario.loading import load_scenario
from fedmeta.scenario.schema import Scenario
from fedmeta.studies.auditing.canaries import trap
from fedmeta.tasks.task import Batch, Task, seeded_model
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum, choose_path

_RECORDS, _SLOTS = 64, 2
_CLIPS_OF_ROUNDING = 1e-3
_SHARES_OF_THE_CLIP = (1, 2**-4, 2**-8, 2**-12)


def with_reachable_clip(scenario: Scenario, preparation: Preparation) -> tuple[Preparation, str]:
    """With a sentence, if it is lowered. An encoder's output layer has a bounded gradient, whatever its weights."""
    if "task_global" not in scenario.privacy.protect:
        return preparation, ""
    task, own = preparation.plan.task.for_audit(), preparation.budgets.settings.task_global.clip
    if (clip := next((own * share for share in _SHARES_OF_THE_CLIP if _is_reached(task, own * share)), own)) == own:
        return preparation, ""
    return prepare(load_scenario(scenario, {"privacy.task_global.clip": clip}), preparation.federation), (
        f" None of its gradients is far above the task-global clip, so that is lowered from {own:g} to {clip:g}, and "
        "the noise with it, which leaves epsilon as it is."
    )


def _is_reached(task: Task, clip: float) -> bool:
    with suppress(FedmetaError):
        return all(trap(task, clip, seed) for seed in (1, 2))
    return False


def with_miniature(preparation: Preparation) -> Preparation:
    """Its clients allow the stand-in, and train it on the path that a run takes with the real model."""
    task, scenario, path = preparation.plan.task.for_audit(), preparation.scenario, preparation.model.gradients.path
    assert task.base is not None
    if (taken := choose_path(seeded_model(task, seed=0), task, path)).path != path:
        raise FedmetaError(f"the tiny stand-in cannot take the {path} path ({taken.reason}), so the audit is void")
    simulation = scenario.simulation.model_copy(update={"gradients": path})
    plugins = replace(preparation.plugins, bases=((task.base.digest, task.base.source),))
    return replace(preparation, scenario=scenario.model_copy(update={"simulation": simulation}), plugins=plugins)


def describe_miniature(preparation: Preparation) -> str:
    model, named = preparation.scenario.model, preparation.guarantees.pretrained
    assert named is not None
    return (
        f"A tiny random model of the same kind stands in for {named.name} (digest {named.digest}), whose own weights "
        f"are not attacked. It has the scenario's model.tune ({model.tune}) and model.precision ({model.precision}), "
        f"and takes the same gradient path ({preparation.model.gradients.path})."
    )


def mixed_records(preparation: Preparation) -> Iterator[str]:
    """Whether a batch's clipped sum is that of its records taken alone. A game's canary has no unlike neighbours."""
    task, random = preparation.plan.task.for_audit(), torch.Generator().manual_seed(0)
    model, clip = FlatModel(seeded_model(task, seed=0)), preparation.budgets.settings.task_global.clip
    model.weights.normal_(0, 0.1, generator=random)
    windows = task.made_up_windows(_RECORDS * _SLOTS, random).view(_RECORDS, _SLOTS, -1)
    lengths = torch.randint(2, windows.shape[-1] + 1, (_RECORDS, _SLOTS, 1), generator=random)
    windows[torch.arange(windows.shape[-1]) >= lengths] = PADDING
    batch = Batch(windows, torch.arange(_SLOTS) < torch.randint(_SLOTS + 1, (_RECORDS, 1), generator=random))
    clipped_sum = choose_clipped_sum(model, task, preparation.scenario.simulation.gradients)

    def sum_of(pieces: list[Batch]) -> torch.Tensor:
        model.zero_gradient()
        for piece in pieces:
            clipped_sum.accumulate(piece, clip)
        return model.gradient.clone()

    gap = float((sum_of([batch]) - sum_of(batch.split(1))).norm()) / clip
    if not gap <= _CLIPS_OF_ROUNDING:
        yield (
            f"The clipped sum of {_RECORDS} records is {gap:.3g} clips away from that of the same records taken one at "
            "a time. Where records see each other, one of them can move the sum by more than the clip."
        )
