"""One of pfl's processes: FedAvg without privacy. It runs in pfl's own environment, so it imports no fedmeta."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn

from benchmarks.speed.workloads import LEARNING_RATE, WORKERS, Workload


class LanguageModel(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.embedding = nn.Embedding(workload.vocabulary, workload.embedding)
        self.lstm = nn.LSTM(workload.embedding, workload.hidden, workload.layers, batch_first=True)
        self.output = nn.Linear(workload.hidden, workload.vocabulary)
        self.steps = 0

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self.steps += 1
        logits = self.output(self.lstm(self.embedding(inputs))[0])
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def metrics(self, inputs: Tensor, targets: Tensor) -> dict[str, object]:
        return {}


class RoundEnds(TrainingProcessCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def after_central_iteration(self, aggregate_metrics: Metrics, model: object, *, central_iteration: int) -> tuple:
        self.times.append(time.perf_counter())
        return False, Metrics()


def updates_per_second(workload: Workload, windows_file: Path) -> float:
    windows = torch.from_numpy(np.load(windows_file))
    clients = FederatedDataset(
        lambda client: Dataset((windows[client, :, :-1].contiguous(), windows[client, :, 1:].contiguous())),
        get_user_sampler("minimize_reuse", list(range(workload.clients))),
    )
    module, ends = LanguageModel(workload), RoundEnds()
    FederatedAveraging().run(
        # pfl scores clients only in the first round, which is not timed.
        NNAlgorithmParams(workload.rounds, workload.rounds, workload.cohort, val_cohort_size=None),
        SimulatedBackend(clients, None),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=LEARNING_RATE, local_batch_size=workload.batch_size),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[ends],
        send_metrics_to_platform=False,
    )
    planned = workload.rounds * workload.cohort * workload.steps // WORKERS
    if module.steps != planned:
        raise RuntimeError(f"a process of pfl took {module.steps} of its {planned} steps")
    return (workload.rounds - 1) * workload.cohort / (ends.times[-1] - ends.times[0])


if __name__ == "__main__":
    fields, windows_path, result = sys.argv[1:]
    torch.set_num_threads(1)
    rate = updates_per_second(Workload(**json.loads(fields)), Path(windows_path))
    if os.environ["PFL_WORKER_RANK"] == "0":
        Path(result).write_text(json.dumps({"rate": rate}))
