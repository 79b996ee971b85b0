"""The fast path for the model of tables. Batches are large and records cheap, so one kernel does all."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from fedmeta.kernels.compiling import Doubles, Floats, Integers, kernel
from fedmeta.models.tables import OUTPUT_SCALE, TableModel, table_name
from fedmeta.tasks.task import Batch
from fedmeta.training.flat import FlatModel, KeptRows, unflatten
from fedmeta.training.gradients.table_blocks import Examples, Parameters, add_records

# Adding n terms in float64 errs by up to n^2 / 2^54 clips, so a larger batch is summed in parts.
_RECORDS_PER_SUM = 1 << 18


class TableSum:
    """A record's gradient is measured and added in float64, so a batch needs no groups."""

    def __init__(self, model: FlatModel) -> None:
        assert isinstance(model.module, TableModel)
        self._model = model
        self._tables = [table_name(place) for place in range(len(model.module.tables))]
        self._sizes = np.array([model.layout[name][0] for name in self._tables])
        self._width = model.layout[self._tables[0]][1]
        self._network = {name: shape for name, shape in model.layout.items() if name not in self._tables}
        self._widths = np.array([*(shape[1] for shape in self._network.values() if len(shape) == 2), 1])
        self._network_size = sum(map(math.prod, self._network.values()))

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        kept = kept or {name: torch.arange(size) for name, size in zip(self._tables, self._sizes, strict=True)}
        counts = [len(kept[name]) * self._width for name in self._tables]
        self.add_to(total := np.zeros(self._network_size + sum(counts)), batch, clip, kept)
        network, *tables = torch.from_numpy(total).float().split([self._network_size, *counts])
        self._model.gradient[-self._network_size :] += network
        for name, rows in zip(self._tables, tables, strict=True):
            unflatten(self._model.gradient, self._model.layout)[name][kept[name]] += rows.view(-1, self._width)

    def add_to(self, total: Doubles, batch: Batch, clip: float, kept: KeptRows) -> None:
        """`total` is laid out as the model is. If only some rows are `kept`, it has the network and then those."""
        for place, records in enumerate(batch.split(_RECORDS_PER_SUM)):
            part = np.zeros_like(total) if place else total
            self._add(part, records, clip, kept)
            if place:
                total += part

    def _add(self, total: Doubles, batch: Batch, clip: float, kept: KeptRows) -> None:
        size, windows, present = self._network_size, batch.windows.numpy(), batch.present.numpy()
        if windows.shape != (*present.shape, 1 + self._widths[0] - len(self._tables) * (self._width - 1)):
            raise ValueError(f"windows of the shape {windows.shape} do not fit the model")
        rows = windows[..., 1 : 1 + len(self._tables)].astype(np.int64)
        if rows.min(initial=0) < 0 or (rows >= self._sizes).any():
            raise IndexError("an id is outside its table")
        read = rows + (self._sizes.cumsum() - self._sizes)
        places = self._places(rows, kept) if kept else read
        of_network, of_rows = (total[:size], total[size:]) if kept else (total[-size:], total[:-size])
        flat = self._model.weights.numpy()
        weights = Parameters(flat[:-size].reshape(-1, self._width), self._stacked(flat[-size:]))
        sums = Parameters(of_rows.reshape(-1, self._width), np.zeros_like(weights.layers))
        shares = present / present.sum(1, keepdims=True).clip(min=1)
        examples = Examples(np.ascontiguousarray(windows), read, places, shares)
        add_records(sums, weights, self._widths, examples, clip, OUTPUT_SCALE)
        for stacked, (weight, bias) in zip(sums.layers, self._layers_in(of_network), strict=True):
            weight += stacked[: len(weight), : weight.shape[1]]
            bias += stacked[: len(weight), weight.shape[1]]

    def _places(self, rows: Integers, kept: KeptRows) -> Integers:
        """Among all the kept rows, or -1."""
        places, first = np.empty_like(rows), 0
        for table, name in enumerate(self._tables):
            found = _places_among(kept[name].numpy(), rows[..., table].flatten(), first)
            places[..., table], first = found.reshape(rows.shape[:-1]), first + len(kept[name])
        return places

    def _layers_in(self, network: Floats | Doubles) -> Iterator[tuple[Floats | Doubles, Floats | Doubles]]:
        """Views of each weight and its bias."""
        parts = [each.numpy() for each in unflatten(torch.from_numpy(network), self._network).values()]
        return zip(parts[::2], parts[1::2], strict=True)

    def _stacked(self, network: Floats) -> Doubles:
        stacked = np.zeros((len(self._widths) - 1, self._widths[1], self._widths.max() + 1))
        for each, (weight, bias) in zip(stacked, self._layers_in(network), strict=True):
            each[: len(weight), : weight.shape[1] + 1] = np.column_stack([weight, bias])
        return stacked


@kernel
def _places_among(ascending: Integers, rows: Integers, first: int) -> Integers:
    """Counted from `first`, or -1. All rows take each step of the search together, so that none waits for a branch."""
    places, left = np.zeros(len(rows), np.int64), len(ascending)
    while left > 1:
        half, left = left // 2, left - left // 2
        for i in range(len(rows)):
            places[i] += half * (ascending[places[i] + half] <= rows[i])
    for i in range(len(rows)):
        places[i] = first + places[i] if left and ascending[places[i]] == rows[i] else -1
    return places
