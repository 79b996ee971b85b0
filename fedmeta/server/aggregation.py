"""Folds a cohort's updates into their mean as they arrive."""

import logging

import numpy as np
from flwr.app import Message
from torch import Tensor

from fedmeta.kernels.rows import squared_norms
from fedmeta.privacy.mechanisms import clip_factors
from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.messages import WHOLE, SparseRows, Update, read_update
from fedmeta.server.weighting import SignalWeighting
from fedmeta.training.flat import Layout, unflatten

logger = logging.getLogger("fedmeta.server")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_ROW = 512


class RunningSum:
    """With a `clip`, one client moves the sum by at most that, whatever it sends."""

    def __init__(
        self, total: Tensor, layout: Layout, clip: float | None, weighting: SignalWeighting | None = None
    ) -> None:
        self._layout, self._clip, self._weighting = layout, clip, weighting
        self._parts = {WHOLE: total.zero_(), **unflatten(total, layout)}
        self.updates = 0
        self.bytes_sent = 0
        self.rows_sent: int | None = None
        """The rows of the tables that came sparsely, if any did."""
        self.votes = 0.0
        """+1/2 for each valid update that was within the clip, and -1/2 for each other."""

    def add(self, client: str, reply: Message) -> None:
        """An invalid reply counts as zero."""
        try:
            update = read_update(reply, self._layout)
            factor = self._factor(client, update)
        except MalformedMessageError as error:
            logger.warning("the update of client %r counts as zero: %s", client, error)
            return
        for name, change in update.items():
            if isinstance(change, SparseRows):
                self._parts[name].index_add_(0, change.rows, change.values, alpha=factor)
                self.rows_sent = (self.rows_sent or 0) + len(change.rows)
                self.bytes_sent += change.rows.nbytes + change.values.nbytes
            else:
                self._parts[name].add_(change, alpha=factor)
                self.bytes_sent += change.nbytes
        self.updates += 1
        self.votes += 0.5 if factor == 1 else -0.5

    def _factor(self, client: str, update: Update) -> float:
        squared_norm = sum(
            _squared_norm(each.values if isinstance(each, SparseRows) else each) for each in update.values()
        )
        # Squares that fit in float32 also keep any cohort's sum from overflowing.
        if not squared_norm <= _LARGEST_FLOAT32:
            raise MalformedMessageError("it is not finite")
        if self._clip is not None:
            return float(clip_factors(np.sqrt([squared_norm]), self._clip)[0])
        if self._weighting is not None:
            return self._weighting.weigh(client, squared_norm, len(self._parts[WHOLE]))
        return 1.0


def _squared_norm(values: Tensor) -> float:
    """In float64, and with the same bits wherever the values lie in memory. The kernel is quick on rows."""
    flat = values.numpy().ravel()
    rows, rest = np.split(flat, [len(flat) - len(flat) % _ROW])
    return float(squared_norms(rows.reshape(1, -1, _ROW))[0] + squared_norms(rest[None, None])[0])
