"""Parts of an update, timed on one thread in this process. The things compared take turns."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

import numpy as np
import torch

from benchmarks.speed.workloads import CLIP, NOISE_MULTIPLIER, Workload
from clients.example_plugins.fedmeta_example_plugins import ShrinkSGD
from fedmeta.data.records import Records
from fedmeta.kernels.devices import CPU
from fedmeta.kernels.threads import one_thread
from fedmeta.models.settings import Architecture
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import SecretKeys, SeededKeys
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.privacy.tolerance import Tolerance
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.training.participation import ClientInputs
from fedmeta.training.plugins.loading import load_plugins
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer

OPTIMIZERS = {"sgd": "sgd", "signsgd": "signsgd", "adam": "adam", "plug-in": ShrinkSGD}
_SECONDS = 4


def median_seconds(jobs: Mapping[str, Callable[[], object]], seconds: float = _SECONDS) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    with one_thread():
        for job in jobs.values():
            job()
        end = time.perf_counter() + seconds
        while time.perf_counter() < end or min(map(len, times.values())) < 3:
            for name, job in jobs.items():
                started = time.perf_counter()
                job()
                times[name].append(time.perf_counter() - started)
    return {name: median(values) for name, values in times.items()}


def noise_over_randn() -> float:
    values, stream = torch.zeros(4_000_000), SecretKeys().stream()
    ours, randn = partial(add_gaussian, values.numpy(), 1.0, stream), partial(torch.randn, len(values), out=values)
    seconds = median_seconds({"ours": ours, "randn": randn}, 1)
    return seconds["randn"] / seconds["ours"]


def operations_a_second() -> float:
    """Of one core, in the quicker of torch's product and fedmeta's, each at a shape that suits it."""
    first, second, result = torch.rand(3, 1024, 1024)
    inputs, weight = first.view(4, 1024, 256).numpy(), second[:, :256].contiguous().numpy()
    jobs = {
        "torch": partial(torch.mm, first, second, out=result),
        "ours": lambda: [CPU.in_bfloat16().affine(each[None], weight, None) for each in inputs],
    }
    return 2 * 1024**3 / min(median_seconds(jobs, 1).values())


def task_of(workload: Workload) -> NextWordTask:
    model = Architecture(embedding=workload.embedding, hidden=workload.hidden, layers=workload.layers)
    return NextWordTask(model=model, vocabulary=workload.vocabulary, window=workload.window)


def trainer_of(workload: Workload) -> Trainer:
    return Trainer(task_of(workload), TrainingSettings(batch_size=workload.batch_size))


def inputs_of(workload: Workload, seed: int = 0) -> ClientInputs:
    """Seeded, so that all that is compared gets the same batches."""
    tokens = np.random.default_rng(seed).integers(workload.vocabulary, size=(workload.records, workload.window + 1))
    mechanism = workload.batch_size / workload.records, workload.batch_size, CLIP, NOISE_MULTIPLIER
    tenth = workload.cohort // 10
    tolerance = Tolerance(cohort=workload.cohort, dropouts=tenth, colluders=tenth) if workload.shares_noise else None
    batches = SharedGaussian(*mechanism, tolerance) if tolerance else SampledGaussian(*mechanism)
    records = Records.from_counts(tokens.astype(np.int32), [1] * workload.records)
    return ClientInputs(records, Calibration(workload.steps, batches), SeededKeys(seed).stream)


def optimizers_over_sgd(workload: Workload) -> dict[str, float]:
    """The time of a client's training. Messages, which cost every optimizer the same, are left out."""
    jobs = {}
    for name, optimizer in OPTIMIZERS.items():
        settings = TrainingSettings(optimizer=optimizer, learning_rate=0.01)
        trainer = Trainer(task_of(workload), settings, plugins=load_plugins(settings, None))
        jobs[name] = partial(trainer.update, trainer.model.weights.clone(), *inputs_of(workload))
    seconds = median_seconds(jobs)
    return {name: seconds[name] / seconds["sgd"] for name in jobs if name != "sgd"}
