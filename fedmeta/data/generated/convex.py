"""Generated convex problems. A client's optimum and records are made on demand, from `data.seed` and its id alone."""

import math
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedmeta.data.digest import digest
from fedmeta.data.generated.roster import GeneratedRoster
from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings

_CLIENTS, _MEDIAN_RECORDS = 1000, 64
_OPTIMUM_STREAM, _RECORD_STREAM = range(2)


@dataclass(frozen=True)
class ConvexProblems(ABC):
    """One problem a client. The optima lie at distance `spread` from the centre, in uniform directions."""

    name: ClassVar[str]
    record_unit: ClassVar[str]

    clients: GeneratedRoster
    dimension: int
    spread: float
    centre: float

    def roster(self, min_records: int) -> list[str]:
        return self.clients.with_at_least(min_records)

    def size(self, client: str) -> int:
        return self.clients.size(client)

    def records(self, client: str) -> Records:
        return _records(self, client)

    def optimum(self, client: str) -> NDArray[np.float64]:
        """The weights with the least expected loss."""
        direction = self._random(client, _OPTIMUM_STREAM).standard_normal(self.dimension)
        return self.centre / math.sqrt(self.dimension) + direction * (self.spread / math.hypot(*direction))

    def windows(self, client: str, size: int) -> NDArray[np.float32]:
        """One a record. More records leave the earlier ones as they were."""
        return self._draw(self._random(client, _RECORD_STREAM), self.optimum(client), size)

    def fingerprint(self) -> str:
        # A sample shows a change in the generator, or in NumPy's random streams.
        return digest(self.name, astuple(self), self.windows("sample", 2).tolist())

    @abstractmethod
    def _draw(self, random: np.random.Generator, optimum: NDArray[np.float64], size: int) -> NDArray[np.float32]: ...

    def _random(self, client: str, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.clients.entropy(client), stream])


@dataclass(frozen=True)
class QuadraticProblems(ConvexProblems):
    """A record is the optimum plus Gaussian noise."""

    name = "generated quadratic"
    record_unit = "one point"

    noise: float

    def _draw(self, random: np.random.Generator, optimum: NDArray[np.float64], size: int) -> NDArray[np.float32]:
        points = random.standard_normal((size, self.dimension), dtype=np.float32)
        points *= self.noise
        points += optimum
        return points


@dataclass(frozen=True)
class LogisticProblems(ConvexProblems):
    """A record is Gaussian features, then a label that is 1 with probability `sigmoid(features @ optimum)`."""

    name = "generated logistic"
    record_unit = "one labelled example"

    def _draw(self, random: np.random.Generator, optimum: NDArray[np.float64], size: int) -> NDArray[np.float32]:
        from scipy.special import expit, ndtr  # Slow to import, and only this source needs it.

        examples = random.standard_normal((size, self.dimension + 1), dtype=np.float32)
        features, labels = examples[:, :-1], examples[:, -1]
        features *= feature_scales(self.dimension)
        labels[:] = ndtr(labels) < expit(features @ optimum.astype(np.float32))
        return examples


def feature_scales(dimension: int) -> NDArray[np.float64]:
    """Deviations that fall as 1/j, for a condition number of d^2. Their mean square is 1."""
    scales = 1 / np.arange(1, dimension + 1)
    return scales / math.sqrt(np.square(scales).mean())


def convex_problems(settings: DataSettings) -> ConvexProblems:
    settings = settings.resolved()
    assert settings.dimension is not None
    assert settings.spread is not None
    assert settings.centre is not None
    clients = GeneratedRoster.of(settings, "client", default_clients=_CLIENTS, median_records=_MEDIAN_RECORDS)
    shared = clients, settings.dimension, settings.spread, settings.centre
    if settings.source == "logistic":
        return LogisticProblems(*shared)
    assert settings.noise is not None
    return QuadraticProblems(*shared, settings.noise)


@lru_cache(maxsize=4)  # a few large clients train in every round, and in every trial of a sweep
def _records(problems: ConvexProblems, client: str) -> Records:
    size = problems.size(client)
    return Records(problems.windows(client, size), np.arange(size + 1, dtype=np.int64))
