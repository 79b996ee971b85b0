"""The pretrained models that a site's policy allows. They are read from its own folders, and never fetched."""

from pathlib import Path

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.site.policy import Policy
from fedmeta.errors import InputError
from fedmeta.models.pretrained.families import count_weights, require_family
from fedmeta.models.pretrained.files import BaseFiles, files_of
from fedmeta.models.pretrained.identity import Base
from fedmeta.models.pretrained.memory import memory_to_tune, require_memory
from fedmeta.privacy.lifetime import RefusalError
from fedmeta.tasks.classification.pretrained import EncoderTask
from fedmeta.tasks.next_word.pretrained import PretrainedTask
from fedmeta.tasks.tuning import require_window, vocabulary_of_base
from fedmeta.training.settings import TrainingSettings

# Itself, its chance and its gradient.
_BYTES_PER_LOGIT = 12
# What a block keeps of a token for the backward pass, and the gradients of that, for each unit of its width.
_BYTES_PER_STATE = 128
# The runner, and the one that personalizes.
_PROCESSES = 2


def allowed_bases(policy: Policy, site: Path) -> list[Base]:
    """Each is at an absolute path, which is never taken for a name on the hub."""
    return [
        Base(name=name, digest=allowed.digest).at(str((site / allowed.folder).absolute()))
        for name, allowed in policy.allow.pretrained.items()
    ]


def require_bases(policy: Policy, site: Path) -> None:
    """Raises `InputError` for one that is missing, changed, too large or of a kind that cannot be tuned."""
    for base in allowed_bases(policy, site):
        try:
            _ = files_of(base).skeleton
        except InputError as error:
            raise InputError(f"in allow.pretrained: {error}") from None


def require_allowed(policy: Policy, asked: Base) -> None:
    """It reads nothing."""
    if (allowed := policy.allow.pretrained.get(asked.name)) is None:
        raise RefusalError(f"the pretrained model {asked.name!r} is not in allow.pretrained")
    if allowed.digest != asked.digest:
        raise RefusalError(
            f"the plan's {asked.name!r} has the digest {asked.digest}, and allow.pretrained gives {allowed.digest}"
        )


def require_usable(task: PretrainedTask | EncoderTask, vocabulary: Vocabulary, training: TrainingSettings) -> None:
    """Of a task that has been given the site's own folder."""
    try:
        files = files_of(task.base)
        require_family(files.config, task.base.name, encoder=isinstance(task, EncoderTask))
        if vocabulary.to_json() != vocabulary_of_base(files).to_json():
            raise RefusalError(
                f"data.tokenizer is not that of the pretrained model {task.base.name!r} with its start token, as an "
                "invitation holds it"
            )
        require_window(files, task.window)
        _require_room(task, files, training.windows)
        if training.chooses_rows:
            task.review(task.build_model(), chooses_rows=True)
    except InputError as error:
        raise RefusalError(str(error)) from None


def _require_room(task: PretrainedTask | EncoderTask, files: BaseFiles, windows: int) -> None:
    model = memory_to_tune(count_weights(files.skeleton), task.count_parameters())
    if isinstance(task, EncoderTask):
        of_a_token = files.config.num_hidden_layers * files.config.hidden_size * _BYTES_PER_STATE
    else:
        of_a_token = files.config.vocab_size * _BYTES_PER_LOGIT
    require_memory(
        _PROCESSES * model + windows * task.window * of_a_token,
        f"tuning and personalizing {task.base.name!r}",
        "the plan needs a smaller model, LoRA, or fewer windows",
    )
