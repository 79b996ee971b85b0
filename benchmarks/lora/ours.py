"""One of fedmeta's workers, which has one thread. Each batch is a client's participation, with secret noise."""

from collections.abc import Callable

import torch

from benchmarks.lora.workload import BATCH, CLIP, LEARNING_RATE, LONGEST, MODEL, NOISE_MULTIPLIER, RANK
from fedmeta.data.text.windows import Texts, tokenize
from fedmeta.models.pretrained.files import find_base
from fedmeta.models.settings import ModelSettings
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.tasks.next_word.pretrained import PretrainedTask
from fedmeta.tasks.tuning import vocabulary_of_base
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer


def our_steps(precision: str, batches: list[list[str]]) -> Callable[[int], None]:
    torch.set_num_threads(1)
    files = find_base(MODEL)
    words, asked = vocabulary_of_base(files), "float32" if precision == "float32" else "auto"
    model = ModelSettings(pretrained=MODEL, rank=RANK, adapted="attention", precision=asked).architecture()
    task = PretrainedTask(model=model, vocabulary=words.size, window=LONGEST, pretrained=files.base)
    trainer, keys = Trainer(task, TrainingSettings(learning_rate=LEARNING_RATE, batch_size=BATCH)), SecretKeys()
    calibration = Calibration(1, SampledGaussian(1.0, BATCH, CLIP, NOISE_MULTIPLIER))
    records = [tokenize(Texts(batch, [1] * BATCH), words, LONGEST) for batch in batches]
    # A longer message is cut, as it is for the peers.
    records = [each.from_counts(each.windows[each.offsets[:-1]], [1] * BATCH) for each in records]
    weights = trainer.model.weights.clone()

    def step(index: int) -> None:
        weights.add_(trainer.update(weights, records[index], calibration, lambda why: keys.stream(index, why)).flat)

    return step
