"""What a guarantee means for an attacker who must tell two neighbouring inputs apart."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from fedmeta.privacy.accounting import account
from fedmeta.privacy.event import Event

_EPSILONS = np.concatenate([[0], np.geomspace(1e-4, 30, 400)])


def best_detection(event: Event, delta: float, false_alarms: ArrayLike) -> NDArray[np.float64]:
    """For each rate of false alarms, a bound on any test's rate of detection. `delta` picks the accountant."""
    alarms = np.atleast_1d(np.asarray(false_alarms, np.float64))
    if event.sample_rate == 1:
        exact: NDArray[np.float64] = ndtr(ndtri(alarms) + np.sqrt(event.compositions) / event.noise_multiplier)
        return exact
    # Every (epsilon, delta) that the event satisfies rules out two half-planes of tests.
    deltas = account(event, delta).deltas_at(_EPSILONS)[:, None]
    growth = np.exp(_EPSILONS)[:, None]
    bounds: NDArray[np.float64] = np.minimum(growth * alarms + deltas, 1 - (1 - alarms - deltas) / growth).min(0)
    return bounds.clip(max=1)
