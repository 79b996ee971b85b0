"""Folds a cohort's updates into their mean as they arrive, with equal weights."""

import logging
import math

import torch
from flwr.app import Message
from torch import Tensor

from fedmeta.privacy.mechanisms import clip_factors
from fedmeta.protocol.arrays import MalformedMessageError
from fedmeta.protocol.messages import WHOLE, SparseRows, Update, read_update
from fedmeta.training.flat import Layout, unflatten

logger = logging.getLogger("fedmeta.server")


class RunningSum:
    """With a `clip`, one client moves the sum by at most that, whatever it sends."""

    def __init__(self, total: Tensor, layout: Layout, clip: float | None) -> None:
        self._layout, self._clip = layout, clip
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
            factor = self._factor(update)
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

    def _factor(self, update: Update) -> float:
        values = [(each.values if isinstance(each, SparseRows) else each).flatten() for each in update.values()]
        # Squares that fit in float32 also keep any cohort's sum from overflowing.
        if not all(math.isfinite(each.dot(each)) for each in values):
            raise MalformedMessageError("it is not finite")
        if self._clip is None:
            return 1.0
        norms = torch.stack([torch.linalg.vector_norm(each, dtype=torch.float64) for each in values])
        return float(clip_factors(torch.linalg.vector_norm(norms).numpy(), self._clip))
