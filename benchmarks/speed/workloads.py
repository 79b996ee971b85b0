"""What every contender trains."""

from dataclasses import dataclass

WORKERS = 2
WINDOW = 10
BATCH_SIZE = 16
LEARNING_RATE = 1.0
NOISE_MULTIPLIER = 1.0
CLIP = 0.1


@dataclass(frozen=True)
class Workload:
    name: str
    vocabulary: int
    embedding: int
    hidden: int
    layers: int
    clients: int
    records: int
    """A multiple of the batch size, since Opacus samples at one over a whole number."""
    cohort: int
    steps: int
    fedmeta_rounds: int
    peer_rounds: int
    """Both counts include the untimed first round, and leave at least ten seconds to time on two cores."""


PHONE = Workload(
    name="phone",
    vocabulary=2_000,
    embedding=32,
    hidden=64,
    layers=1,
    clients=2_000,
    records=64,
    cohort=50,
    steps=4,
    fedmeta_rounds=26,
    peer_rounds=3,
)
PAPER = Workload(
    name="paper",
    vocabulary=10_000,
    embedding=200,
    hidden=200,
    layers=2,
    clients=300,
    records=80,
    cohort=10,
    steps=5,
    fedmeta_rounds=13,
    peer_rounds=2,
)
WORKLOADS = {workload.name: workload for workload in (PHONE, PAPER)}
