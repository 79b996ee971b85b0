"""The attack on a release's low bits, which finds the weights that hold noise alone if it was added in float32."""

import numpy as np
from torch import Tensor

_NEIGHBOURS = np.arange(-3, 4, dtype=np.int32)


def beyond_pure_noise(release: Tensor, deviation: float, scale: float = 1.0) -> float:
    """How many values are not `normal * deviation * scale` in float32, for any float32 normal.

    Such products skip many floats, and a sum beneath the noise fills the gaps. On a grid, the count says nothing
    that the cells do not.
    """
    values = release.abs().numpy()
    nearest = (values.astype(np.float64) / (deviation * scale)).astype(np.float32)
    normals = (nearest.view(np.int32)[:, None] + _NEIGHBOURS).clip(min=0).view(np.float32)
    return float((normals * np.float32(deviation) * np.float32(scale) != values[:, None]).all(1).sum())
