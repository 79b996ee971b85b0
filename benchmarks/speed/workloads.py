"""What every contender trains."""

from dataclasses import dataclass, replace

WORKERS = 2
LEARNING_RATE = 1.0
NOISE_MULTIPLIER = 1.0
CLIP = 0.1
WINDOWS = "windows.npy"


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
    rounds: int
    opacus_rounds: int
    """Both counts include the untimed first round, and leave about ten seconds to time on two cores."""
    window: int = 10
    batch_size: int = 16
    shares_noise: bool = False
    device: str = "cpu"

    @property
    def operations(self) -> int:
        """In the matrix products of one update: forward, back to the inputs, and to the weights."""
        gate_inputs = self.embedding + (2 * self.layers - 1) * self.hidden
        weights = 4 * self.hidden * gate_inputs + self.hidden * self.vocabulary
        return 3 * 2 * weights * self.window * self.batch_size * self.steps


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
    rounds=25,
    opacus_rounds=3,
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
    rounds=9,
    opacus_rounds=2,
)
COHORT = replace(PHONE, name="cohort", cohort=500, steps=1, batch_size=64, rounds=4, shares_noise=True)
HOSPITAL = Workload(
    name="hospital",
    vocabulary=2_000,
    embedding=32,
    hidden=64,
    layers=1,
    clients=40,
    records=1_024,
    cohort=4,
    steps=4,
    rounds=9,
    opacus_rounds=2,
    window=32,
    batch_size=256,
)
WORKLOADS = {workload.name: workload for workload in (PHONE, PAPER, COHORT, HOSPITAL)}
