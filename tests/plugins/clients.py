"""A real Trainer with plug-ins, on a tiny client."""

import torch

from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.training.plugins.finding import Plugins
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.training.participation import streams
from tests.training.reference import as_records, language_task, random_batch, random_weights

TASK = language_task()
START, BATCH = random_weights(TASK), random_batch(TASK, 5)
CLIP, DIVISOR = 0.3, 4.0


def client(path="fast", task=TASK, on_failure=None, **table):
    settings = TrainingSettings(**({"learning_rate": 0.05} | table))
    plugins = Plugins((settings.optimizer, settings.clipping))
    return Trainer(task, settings, path, plugins, *([on_failure] if on_failure else []))


def full_batches(multiplier, clip=CLIP):
    return SampledGaussian(1.0, DIVISOR, clip, multiplier)


def participate(trainer, batches, *, steps=1, batch=BATCH, start=START, local=None, round_=0):
    return trainer.update(start, as_records(batch), Calibration(steps, batches, local), streams(round_))


def watching(seen):
    """Plain SGD that appends each flat gradient to `seen`."""

    class Watching(torch.optim.SGD):
        def step(self):
            seen.append(torch.cat([each.grad.flatten() for each in self.param_groups[0]["params"]]))
            super().step()

    return Watching
