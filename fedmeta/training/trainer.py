"""One participation of one client: noisy SGD from the meta-model to an update."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fedmeta.data.records import Records
from fedmeta.models.task import Batch, Task, seeded_model
from fedmeta.privacy.mechanisms import Allowance, SampledGaussian, Sampling
from fedmeta.privacy.randomness import Stream
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.training.batches import draw_windows, records_per_piece
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import GradientPath, choose_clipped_sum
from fedmeta.training.gradients.terms import KeptRows
from fedmeta.training.plugins.clipping import ClippingRule, reraise
from fedmeta.training.plugins.finding import PluginError, Plugins
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.tables import SparseTables

StreamSource = Callable[[str], Stream]


class Change(NamedTuple):
    flat: Tensor
    rows: KeptRows
    """For each table that is sent sparsely, the rows that any step kept. They alone count."""


class Trainer:
    """Keeps one warm model for a plan. Nothing of a client outlives its call to `update`.

    `on_failure` hears of a plug-in's failure on unprotected values. If it returns, the failure is hidden.
    """

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        gradients: GradientPath = "fast",
        plugins: Plugins | None = None,
        on_failure: Callable[[Exception], None] = reraise,
    ) -> None:
        self._task, self._settings, self._on_failure = task, settings, on_failure
        self.model = FlatModel(seeded_model(task, seed=0))
        plugins, rule = plugins or Plugins(), None
        self._optimizer_factory = plugins.optimizer(settings.optimizer)
        if settings.clipping is not None:
            plugin = plugins.clipping_rule(settings.clipping)
            rule = ClippingRule(settings.clipping, plugin, settings.clipping_options, on_failure)
            rule.try_out(dict.fromkeys(name.rpartition(".")[0] for name in self.model.layout))
        self._clipped_sum = choose_clipped_sum(self.model, task, gradients, rule)

    def update(self, start: Tensor, records: Records, allowance: Allowance, stream_for: StreamSource) -> Change:
        """The change from `start`, with all the protection that the allowance holds."""
        try:
            with torch.random.fork_rng(devices=[]):
                # A plug-in's own draws repeat with a seed, on whichever worker it runs.
                torch.default_generator.manual_seed(stream_for("plug-ins").integer())
                change = self._train(start, records, allowance, stream_for)
        except PluginError as error:
            if allowance.local is None:
                raise
            self._on_failure(error)
            change = Change(torch.zeros_like(start), {})
        if allowance.local is None:
            return change
        # Local noise covers every coordinate, so which rows were kept stays hidden too.
        allowance.local.release(change.flat, stream_for("local noise"))
        return Change(change.flat, {})

    def _train(self, start: Tensor, records: Records, allowance: Allowance, stream_for: StreamSource) -> Change:
        model, settings, batches = self.model, self._settings, allowance.batches
        sampling, noise = stream_for("sampling"), stream_for("task-global noise")
        model.reset(start)
        deviation = batches.deviation / batches.divisor if isinstance(batches, SampledGaussian) else 0.0
        optimizer = ClientOptimizer(self._optimizer_factory, settings, model, deviation)
        tables = self._sparse_tables(records, batches)
        average = torch.zeros_like(start) if settings.release == "average" else None
        kept_by_step = []
        for step in range(allowance.steps):
            if step:
                (tables or model).zero_gradient()
            batch = draw_windows(records, batches.draw(len(records), sampling), settings.windows, sampling)
            if tables is None:
                self._sum_gradients(batch, batches, {})
                batches.release(model.gradient, noise)
            else:
                kept_by_step.append(self._keep_rows(tables, batch, batches, noise))
                self._sum_gradients(batch, batches, kept_by_step[-1])
                tables.release(kept_by_step[-1], batches, noise)
            optimizer.step()
            if average is not None:
                average.add_(model.weights - start, alpha=1 / allowance.steps)
        names = kept_by_step[0] if kept_by_step else ()
        rows = {name: torch.cat([kept[name] for kept in kept_by_step]).unique() for name in names}
        return Change(model.weights - start if average is None else average, rows)

    def _sparse_tables(self, records: Records, batches: Sampling) -> SparseTables | None:
        settings = self._settings
        if not isinstance(batches, SparseGaussian) and settings.embedding_rows is None:
            return None
        no_records = Batch(torch.tensor(records.windows[:0])[:, None], torch.ones(0, 1, dtype=torch.bool))
        # Only these leave alone a row whose gradient is zero, and only a clipped sum writes to kept rows alone.
        is_plain = settings.optimizer in ("sgd", "signsgd") and not any(settings.optimizer_options.values())
        sparse_gradients = is_plain and isinstance(batches, SampledGaussian)
        return SparseTables(self.model, self._task.lookups(no_records), sparse_gradients=sparse_gradients)

    def _keep_rows(self, tables: SparseTables, batch: Batch, batches: Sampling, noise: Stream) -> KeptRows:
        if isinstance(batches, SparseGaussian):
            return tables.select(self._task.lookups(batch), batches, noise)
        return tables.first_rows(self._settings.embedding_rows or 0)

    def _sum_gradients(self, batch: Batch, batches: Sampling, kept: KeptRows) -> None:
        for piece in batch.split(records_per_piece(self._task, self._settings.windows)):
            if isinstance(batches, SampledGaussian):
                self._clipped_sum.accumulate(piece, batches.clip, kept)
            else:
                self._task.losses(self.model.module, piece).sum().backward()
