"""How many of a cohort may drop out or collude, and so how many honest clients a revealed sum holds."""

from typing import Self

from pydantic import Field, model_validator

from fedmeta.settings import Settings

GRAPH_FAILURE = 1e-12
"""The most that the chance may be, in one round, that a sparse graph lets the server see more than the sum."""


class Tolerance(Settings):
    """In numbers of clients. It is public, and travels in the plan."""

    cohort: int = Field(ge=1, le=10_000_000)
    """The most clients in a round. Each place that stays empty counts as a drop-out."""
    dropouts: int = Field(ge=0)
    colluders: int = Field(ge=0)
    """Members of the cohort who tell the server their secrets and their noise."""

    @property
    def survivors(self) -> int:
        """The fewest clients whose sum is ever revealed."""
        return self.cohort - self.dropouts

    @property
    def honest(self) -> int:
        return self.survivors - self.colluders

    @model_validator(mode="after")
    def _require_an_honest_majority(self) -> Self:
        # Otherwise the server could have two sets of survivors confirmed, and take one sum from the other.
        if self.honest < 2 or self.honest <= self.dropouts:
            raise ValueError(
                f"a cohort of {self.cohort} is too small for secure aggregation: after {self.dropouts} drop-outs and "
                f"{self.colluders} colluders, at least 2 honest clients must be left, and more than may drop out"
            )
        return self
