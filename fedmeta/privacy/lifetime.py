"""A site's budget over all of its studies.

Epsilons add and deltas add. That holds against a server that picks each plan after seeing the results of the last,
which composing privacy loss distributions does not.
"""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple, get_args

from fedmeta.errors import FedmetaError

SiteGuarantee = Literal["task_global", "local"]
SITE_GUARANTEES: tuple[SiteGuarantee, ...] = get_args(SiteGuarantee)
Basis = Literal["alone", "assumed"]
"""Whether a figure counts the site's own noise alone, or also the shares that honest peers are assumed to add."""


class RefusalError(FedmetaError):
    """A site will not do what the server asks. The reason is for the site's own log."""


class Bound(NamedTuple):
    epsilon: float
    delta: float

    def __str__(self) -> str:
        return "no bound" if math.isinf(self.epsilon) else f"epsilon {self.epsilon:.10g} and delta {self.delta:.10g}"

    def is_within(self, most: "Bound") -> bool:
        return self.epsilon <= most.epsilon and self.delta <= most.delta


NO_BOUND = Bound(math.inf, 1.0)
Bounds = Mapping[SiteGuarantee, Bound]


def total(bounds: Iterable[Bound]) -> Bound:
    # In decimal, as the budgets were written: studies of 0.1 and 0.2 fit a cap of 0.3.
    epsilon = delta = Decimal(0)
    for bound in bounds:
        epsilon, delta = epsilon + Decimal(repr(bound.epsilon)), delta + Decimal(repr(bound.delta))
    return Bound(float(epsilon), float(delta))


def require_within(costs: Iterable[Bounds], caps: Bounds, cap_name: str) -> None:
    costs = list(costs)
    for guarantee, cap in caps.items():
        if not (needed := total(cost[guarantee] for cost in costs)).is_within(cap):
            raise RefusalError(f"{guarantee} privacy would come to {needed}, and {cap_name} is {cap}")
