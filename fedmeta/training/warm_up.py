"""Compiles the kernels, or loads them from disk, ahead of the first participation."""

import numpy as np
import torch

from fedmeta.data.features import Features, IdSpace
from fedmeta.data.records import Records
from fedmeta.kernels.devices import CPU
from fedmeta.models.settings import TABLES, Architecture
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import LocalGaussian, SampledGaussian
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.recommendation.task import RecommendationTask
from fedmeta.tasks.task import whole_batch
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.tables import TableSum
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer


def compile_kernels() -> None:
    task = NextWordTask(model=Architecture(embedding=8, hidden=8), vocabulary=8, window=2)
    trainer = Trainer(task, TrainingSettings())
    made_up = Records.from_counts(np.ones((4, 3), np.int32), [1] * 4)
    batches = SampledGaussian(rate=1.0, divisor=4.0, clip=1.0, noise_multiplier=1.0)
    calibration = Calibration(steps=1, batches=batches, local=LocalGaussian(clip=1.0, noise_multiplier=1.0))
    trainer.update(trainer.model.weights.clone(), made_up, calibration, SecretKeys().stream)
    trainer.update(trainer.model.weights.clone(), made_up, calibration.with_fixed_work(), SecretKeys().stream)
    rounding = Trainer(task, TrainingSettings(), kernels=CPU.in_bfloat16())
    rounding.update(trainer.model.weights, made_up, calibration, SecretKeys().stream)
    CPU.bounds_by_forming(ones := np.ones((1, 1, 1), np.float32), [ones], 1)
    CPU.take_rows(np.zeros((1, 1), np.float32), np.zeros(1, np.int64))
    _compile_tables()


def _compile_tables() -> None:
    task = RecommendationTask(model=Architecture(name=TABLES), features=Features(ids={"id": IdSpace(below=1)}))
    batch = whole_batch(torch.zeros(1, 1, task.features.width))
    TableSum(FlatModel(task.build_model())).accumulate(batch, clip=1.0)


if __name__ == "__main__":
    compile_kernels()
