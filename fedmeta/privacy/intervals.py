"""The sampler's last resort, for a pair whose cells float64 leaves in doubt."""

from collections.abc import Sequence

import numpy as np

from fedmeta.privacy.box_muller import Words
from fedmeta.privacy.randomness import Stream


def exact_moves(offsets: Sequence[float], spread: float, words: Words, finer: Words, further: Stream) -> list[float]:
    """The whole numbers nearest to `offsets + spread * normals`, by interval arithmetic on as many bits as it takes."""
    from mpmath.ctx_iv import MPIntervalContext  # About one pair in fifty million gets here.

    radius, angle = words.tolist()
    signs = -1 if radius < 0 else 1, -1 if angle & 1 else 1
    uniform, turn, known = radius & 0x7FFFFFFF, (angle >> 1) + 2**30, 31
    waiting, real = finer.view(np.uint32).tolist(), MPIntervalContext()
    while True:
        of_uniform, of_turn = waiting.pop() if waiting else (further.integer(), further.integer())
        uniform, turn, known = uniform << 32 | of_uniform, turn << 32 | of_turn, known + 32
        if not 0 < uniform < 2**known - 1:
            continue
        real.prec = known + 32
        length = real.sqrt(-2 * real.ln(real.mpf([uniform, uniform + 1]) / 2**known))
        direction = real.pi / 2 * real.mpf([turn, turn + 1]) / 2**known
        normals = signs[0] * length * real.cos(direction), signs[1] * length * real.sin(direction)
        moved = [offset + spread * normal for offset, normal in zip(offsets, normals, strict=False)]
        # Near an edge, a float of the middle may point to the cell beside the right one.
        nearby = ([round(float(each.mid)) + shift for shift in (-1, 0, 1)] for each in moved)
        cells = [
            float(cell) for each, near in zip(moved, nearby, strict=True) for cell in near if abs(each - cell).b < 0.5
        ]
        if len(cells) == len(offsets):
            return cells
