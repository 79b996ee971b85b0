"""The peer's ClientApp: DP-SGD with Opacus."""

from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from opacus import PrivacyEngine
from opacus.layers import DPLSTM
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.speed.workloads import CLIP, LEARNING_RATE, NOISE_MULTIPLIER, Workload


class LanguageModel(nn.Module):
    """fedmeta's architecture, with the LSTM that Opacus requires."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.embedding = nn.Embedding(workload.vocabulary, workload.embedding)
        self.lstm = DPLSTM(workload.embedding, workload.hidden, workload.layers, batch_first=True)
        self.output = nn.Linear(workload.hidden, workload.vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(tokens))
        return self.output(states)


def build_client_app(workload: Workload, windows_file: Path, mode: str) -> ClientApp:
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        # A node is a place in the cohort, which a new client takes each round.
        served = (message.content["config"]["server-round"] - 1) * workload.cohort
        windows = np.load(windows_file, mmap_mode="r")[served + context.node_config["partition-id"]]
        with torch.device(workload.device):
            model = LanguageModel(workload)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        steps = train_privately(model, torch.tensor(windows), workload, mode)
        metrics = MetricRecord({"num-examples": len(windows), "steps": steps})
        return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)

    return app


def train_privately(model: nn.Module, windows: Tensor, workload: Workload, mode: str) -> int:
    """`mode` is Opacus's `grad_sample_mode`. Returns the number of noisy steps that its accountant saw."""
    engine = PrivacyEngine()
    criterion = nn.CrossEntropyLoss()
    private = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=LEARNING_RATE),
        criterion=criterion,
        data_loader=DataLoader(TensorDataset(windows[:, :-1], windows[:, 1:]), batch_size=workload.batch_size),
        noise_multiplier=NOISE_MULTIPLIER,
        max_grad_norm=CLIP,
        poisson_sampling=True,
        grad_sample_mode=mode,
    )
    if mode == "ghost":
        model, optimizer, criterion, loader = private
    else:
        model, optimizer, loader = private

    loader.batch_sampler.steps = workload.steps
    for batch in loader:
        inputs, targets = (each.to(workload.device) for each in batch)
        optimizer.zero_grad()
        logits = model(inputs)
        # Ghost clipping needs the shape to clip whole records, not single words.
        options = {"shape": logits.shape} if mode == "ghost" else {}
        criterion(logits.flatten(0, 1), targets.flatten(), **options).backward()
        optimizer.step()
    return sum(count for _, _, count in engine.accountant.history)
