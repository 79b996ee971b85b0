"""The peer: FedAvg on Flower's own simulation engine."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.speed.opacus_client import LanguageModel, build_client_app
from benchmarks.speed.workloads import WINDOWS, WORKERS, Workload
from fedmeta.simulation.ray_cluster import connection_on_loopback, private_cluster

# Small, so that checking it in every reply costs the peer next to nothing.
_WATCHED = "output.bias"


class TimedFedAvg(FedAvg):
    """Notes when each round ends, and fails where FedAvg would skip a client that did not train."""

    def __init__(self, workload: Workload, initial: ArrayRecord) -> None:
        super().__init__(
            fraction_train=1.0,
            fraction_evaluate=0.0,
            min_train_nodes=workload.cohort,
            min_available_nodes=workload.cohort,
        )
        self.ends: list[float] = []
        self._workload, self._sent = workload, initial[_WATCHED].numpy()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        if len(replies) != self._workload.cohort:
            raise RuntimeError(f"{len(replies)} of the peer's {self._workload.cohort} clients replied")
        for reply in replies:
            self._require_trained(reply)
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.ends.append(time.perf_counter())
        self._sent = arrays[_WATCHED].numpy()
        return arrays, metrics

    def _require_trained(self, reply: Message) -> None:
        if reply.has_error():
            raise RuntimeError(f"a client of the peer failed: {reply.error.reason}")
        if (steps := reply.content["metrics"]["steps"]) != self._workload.steps:
            raise RuntimeError(f"a client of the peer took {steps} of {self._workload.steps} steps")
        weights = reply.content["arrays"][_WATCHED].numpy()
        if np.array_equal(weights, self._sent) or not np.isfinite(weights).all():
            raise RuntimeError("a client of the peer returned weights that are unchanged or not finite")


def updates_per_second(workload: Workload, folder: Path, mode: str) -> float:
    initial = ArrayRecord(LanguageModel(workload).state_dict())
    strategy = TimedFedAvg(workload, initial)
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        strategy.start(grid, initial, num_rounds=workload.opacus_rounds)

    # Flower joins a Ray that is already up, so it gets fedmeta's safeguards, thread limit and allocator settings.
    # It keeps Ray's agents, as when it starts Ray itself, which it does with a runtime environment.
    with private_cluster(WORKERS, lean=False) as address, connection_on_loopback(address()):
        run_simulation(
            server_app,
            build_client_app(workload, folder / WINDOWS, mode),
            # The engine polls every node against every open message, so a node for each client would slow it.
            num_supernodes=workload.cohort,
            backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0.0}},
        )
    if len(strategy.ends) != workload.opacus_rounds:
        raise RuntimeError(f"the peer finished {len(strategy.ends)} of {workload.opacus_rounds} rounds")
    return (workload.opacus_rounds - 1) * workload.cohort / (strategy.ends[-1] - strategy.ends[0])
