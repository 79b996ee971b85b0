"""What a convex client learns alone: its likeliest weights under a Gaussian prior around zero."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
_MOST_ITERATIONS = 200


def shrunk_mean(windows: NDArray[np.float32], deviation: float) -> Vector:
    variance = float(windows.var(0, ddof=1).mean()) if len(windows) > 1 else 0.0
    mean: Vector = windows.mean(0, dtype=np.float64)
    return mean * deviation**2 / (deviation**2 + variance / len(windows)) if variance else mean


def penalised_logistic(windows: NDArray[np.float32], deviation: float) -> Vector:
    from scipy.optimize import minimize  # Slow to import, and only this task needs it.
    from scipy.special import expit

    features, labels = windows[:, :-1].astype(np.float64), windows[:, -1]
    # In these units the curvature at zero is 1 along every axis, however ill-conditioned the features are.
    curvature = 1 + deviation**2 * np.square(features).sum(0) / 4
    units: Vector = deviation / np.sqrt(curvature)

    def objective(scaled: Vector) -> tuple[float, Vector]:
        logits, pull = features @ (units * scaled), scaled / curvature
        value = np.sum(np.logaddexp(0, logits) - labels * logits) + scaled @ pull / 2
        return value, units * ((expit(logits) - labels) @ features) + pull

    start = np.zeros(features.shape[1])
    best: Vector = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_ITERATIONS}).x
    return units * best
