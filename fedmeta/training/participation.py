"""One client's steps of noisy SGD, apart from summing each batch's gradients."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from fedmeta.data.records import Records
from fedmeta.kernels.devices import as_array
from fedmeta.kernels.memory import lazy_zeros
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import RECORDS_PER_FLOAT32_SUM, clip_update
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.tasks.task import Batch, Task, whole_batch
from fedmeta.training.batches import draw_batches
from fedmeta.training.flat import FlatModel, KeptRows, empty_like
from fedmeta.training.gradients.padding import with_blanks
from fedmeta.training.plugins.finding import Plugin
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.row_optimizer import RowOptimizer, leaves_idle_rows_alone
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.sparse import Parts, add_difference, rows_of, start_from, united
from fedmeta.training.summation import WideSum, stable_groups
from fedmeta.training.tables import SparseTables

StreamSource = Callable[[str], Stream]


class ClientInputs(NamedTuple):
    """What a client brings to a participation."""

    records: Records
    calibration: Calibration
    stream_for: StreamSource


class Change(NamedTuple):
    flat: Tensor
    """With shared noise, the numbers of its cells in int32."""
    rows: KeptRows
    """For each table that is sent sparsely, the rows that any step kept. They alone count."""


class Participation:
    """For each step: `draw` a batch, add the gradients of its `groups` to the model's, and `step`."""

    def __init__(
        self,
        model: FlatModel,
        task: Task,
        settings: TrainingSettings,
        optimizer: Plugin,
        start: Tensor | Parts,
        inputs: ClientInputs,
        *,
        is_loaded: bool = False,
    ) -> None:
        """If it `is_loaded`, the model has the weights of `start` already."""
        self._model, self._task, self._settings, self._start = model, task, settings, start
        self._records, self._calibration, self._batches = inputs.records, inputs.calibration, inputs.calibration.batches
        self._noise = inputs.stream_for("task-global noise")
        self._drawn = draw_batches(inputs.records, inputs.calibration, settings.windows, inputs.stream_for("sampling"))
        self._grouping = cache(partial(inputs.stream_for, "grouping"))
        self._taper = 1.0
        self._wide: WideSum | None = None
        self._share: Tensor | None = None
        if is_loaded:
            model.gradient.zero_()
        else:
            start_from(model, start)
        self._tables = self._sparse_tables()
        # Only a clipped sum writes to kept rows alone.
        self._moves_kept_rows_alone = (
            self._tables is not None
            and self._batches.term_clip is not None
            and leaves_idle_rows_alone(optimizer, settings.optimizer_options)
        )
        self._optimizer = self._make_optimizer(optimizer)
        self._average = self._zeros() if settings.release == "average" else None
        self._kept_by_step: list[KeptRows] = []

    @property
    def moves_no_weight(self) -> bool:
        return isinstance(self._batches, SharedGaussian) and self._optimizer is None

    def draw(self) -> tuple[Batch, KeptRows]:
        batch, batches, tables = next(self._drawn), self._batches, self._tables
        self._taper = self._calibration.taper(batch.size)
        batch = with_blanks(batch, (self._calibration.capacity or batch.size) - batch.size)
        if self._kept_by_step and self._optimizer:
            (tables if tables and self._moves_kept_rows_alone else self._model).zero_gradient()
        if tables is None:
            kept: KeptRows = {}
        elif batches.selects_rows:
            kept = tables.select(self._task.lookups(batch), batches, self._noise, self._taper)
        else:
            kept = tables.first_rows(self._settings.embedding_rows or 0)
        self._kept_by_step.append(kept)
        return batch, kept

    def groups(self, batch: Batch) -> Iterator[Batch]:
        """The parts of a batch that may be summed in float32. Each sum is put aside when the next is asked for."""
        is_small = batch.size <= RECORDS_PER_FLOAT32_SUM and self._calibration.capacity is None
        if is_small or self._batches.term_clip is None:
            yield batch
            return
        wide = self.wide_sum()
        for group in stable_groups(batch, self._grouping()):
            yield group
            wide.take()

    def wide_sum(self) -> WideSum:
        """A new one, which the next step releases in place of the model's gradient."""
        places = slice(None) if self._tables is None else self._tables.places(self._kept_by_step[-1])
        self._wide = WideSum(self._model.gradient, places)
        return self._wide

    def step(self) -> None:
        model, batches, rate = self._model, self._batches, self._settings.learning_rate
        if isinstance(batches, SharedGaussian):
            # No weight moves, since nothing here may react to a sum that holds only a share of its noise.
            total = as_array(model.gradient) if self._wide is None else self._wide.total * self._taper
            self._share = batches.share(total, self._noise)
            return
        if self._wide is not None:
            # Rounded to float32 before its noise, a large sum would move by more than the clip.
            self._wide.total *= self._taper
            batches = batches.noised(self._wide.total, self._noise)
            self._wide.give_back()
            self._wide = None
        if self._optimizer is None:
            if self._tables is None:
                batches.descend(model.weights, model.gradient, rate, self._noise)
            else:
                self._tables.descend(self._kept_by_step[-1], batches, rate, self._noise)
        elif isinstance(self._optimizer, RowOptimizer):
            assert self._tables is not None
            self._optimizer.step(self._tables.release(self._kept_by_step[-1], batches, self._noise))
        else:
            if self._tables is None:
                batches.release(model.gradient, self._noise)
            else:
                self._tables.as_whole_gradient(self._tables.release(self._kept_by_step[-1], batches, self._noise))
            self._optimizer.step()
        if self._average is not None:
            self._add_change(self._average, 1 / self._calibration.steps)

    def change(self) -> Change:
        """On the model's device, before any noise on the whole update."""
        if self._share is not None:
            return Change(self._share, {})
        rows, start = self._kept_rows(), self._start
        if self._moves_kept_rows_alone and not isinstance(start, Tensor):
            self._model.filled = dict(united(rows_of(start), rows))
        if self._average is not None:
            return Change(self._average, rows)
        if isinstance(start, Tensor) and not self._moves_kept_rows_alone:
            return Change(torch.sub(self._model.weights, start, out=empty_like(start)), rows)
        self._add_change(change := self._zeros(), 1)
        return Change(change, rows)

    def _zeros(self) -> Tensor:
        return lazy_zeros(len(self._model.weights), like=self._model.weights)

    def _kept_rows(self) -> KeptRows:
        kept = self._kept_by_step
        return {name: torch.cat([each[name] for each in kept]).unique() for name in kept[0]}

    def _add_change(self, total: Tensor, share: float) -> None:
        """Of the weights, since the start."""
        moved = self._kept_rows() if self._moves_kept_rows_alone else {}
        add_difference(total, self._model, self._start, moved, share)

    def _make_optimizer(self, factory: Plugin) -> ClientOptimizer | RowOptimizer | None:
        """None for plain SGD, whose step shares the noise's pass over memory."""
        batches = self._batches
        # By the factory and not by its name: the audit wraps it, and must see each step.
        is_plain = factory is torch.optim.SGD and not self._settings.optimizer_options
        if is_plain and (self._tables is None or self._moves_kept_rows_alone):
            return None
        if self._tables and self._moves_kept_rows_alone:
            return RowOptimizer(factory, self._settings, self._model, self._tables.names, batches.mean_deviation)
        return ClientOptimizer(factory, self._settings, self._model, batches.mean_deviation)

    def _sparse_tables(self) -> SparseTables | None:
        settings, batches = self._settings, self._batches
        if not batches.selects_rows and settings.embedding_rows is None:
            return None
        no_records = whole_batch(torch.tensor(self._records.windows[:0])[:, None])
        return SparseTables(self._model, self._task.lookups(no_records))


def protected_as_a_whole(change: Change, inputs: ClientInputs) -> Change:
    """On the CPU."""
    if shared := inputs.calibration.shared_update:
        clip_update(change.flat, shared.clip)
        return Change(shared.share(as_array(change.flat), inputs.stream_for("global noise")).cpu(), {})
    if inputs.calibration.local is None:
        return Change(change.flat.cpu(), change.rows)
    # Local noise covers every coordinate, so which rows were kept stays hidden too.
    inputs.calibration.local.release(change.flat, inputs.stream_for("local noise"))
    return Change(change.flat.cpu(), {})
