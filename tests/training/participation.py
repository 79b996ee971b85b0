"""Runs a real Trainer with every setting stated."""

from functools import partial

from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer


def trainer(task, *, learning_rate=1.0, windows=1, release="last", path="fast"):
    settings = TrainingSettings(optimizer="sgd", learning_rate=learning_rate, windows=windows, release=release)
    return Trainer(task, settings, path)


def streams(*labels):
    return partial(SeededKeys(0).stream, *labels)


def update_of(task, start, records, batches, *, steps=1, local=None, **settings):
    return trainer(task, **settings).update(start, records, Calibration(steps, batches, local), streams()).flat
