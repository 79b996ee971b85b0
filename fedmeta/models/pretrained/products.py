"""Matrix products in which a row has the same bits wherever it stands, and whatever stands beside it.

Otherwise one more record would change the rounding of all the others, by a part in a hundred in bfloat16.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.kernels.devices import kernels_for

ROWS_PER_BLOCK = 16
"""With a multiple of so many rows, no elementwise operation has values left over for its scalar code."""
_TILES = tuple(range(ROWS_PER_BLOCK, 129, ROWS_PER_BLOCK))
_ROWS_IN_CACHE = 4

Change = Callable[[Tensor, slice], None]
"""Overwrites the outputs of these rows."""


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


class Matrix(ABC):
    @abstractmethod
    def times(self, rows: Tensor) -> Tensor:
        """`rows @ weight.T + bias`, in float32."""

    @abstractmethod
    def back(self, rows: Tensor) -> Tensor:
        """`rows @ weight`"""

    def there_and_back(self, rows: Tensor, change: Change) -> Tensor:
        """`back(times(rows))`, a few rows at a time, with the outputs changed in between."""
        results = []
        for span in _spans(0, len(rows), len(rows) if rows.is_cuda else _TILES[-1]):
            change(outputs := self.times(rows[span]), span)
            results.append(self.back(outputs))
        return torch.cat(results)


class Float32Matrix(Matrix):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._kernels = kernels = kernels_for(weight.device)
        self._weight, self._bias = kernels.array(weight), None if bias is None else kernels.array(bias)

    def times(self, rows: Tensor) -> Tensor:
        kernels = self._kernels
        return kernels.tensor(kernels.affine(kernels.array(rows[None]), self._weight, self._bias))[0]

    def back(self, rows: Tensor) -> Tensor:
        kernels = self._kernels
        return kernels.tensor(kernels.input_gradient(kernels.array(rows[None]), self._weight))[0]


class _TiledMatrix(Matrix):
    """In bfloat16, laid out once for each direction as oneDNN wants it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._shape, self._bias, halved = weight.shape, bias, weight.bfloat16()
        self._backward, self._forward = _packed(halved.T), _packed(halved)  # The first makes a passing copy.

    def times(self, rows: Tensor) -> Tensor:
        outputs = _by_tiles(rows, self._forward, *self._shape)
        return outputs if self._bias is None else outputs.add_(self._bias)

    def back(self, rows: Tensor) -> Tensor:
        return _by_tiles(rows, self._backward, *self._shape[::-1])

    def there_and_back(self, rows: Tensor, change: Change) -> Tensor:
        """The outputs are widened to float32 only while they are in the cache."""
        there, back, results = _even_tiles(*self._shape), _even_tiles(*self._shape[::-1]), torch.empty_like(rows)
        for span in _spans(0, len(rows), _TILES[-1]):
            outputs = _tile_times(_as_tile(rows[span], there), self._forward)[: span.stop - span.start]
            for few, place in zip(
                outputs.split(_ROWS_IN_CACHE), _spans(span.start, span.stop, _ROWS_IN_CACHE), strict=True
            ):
                change(wide := few.float() if self._bias is None else few + self._bias, place)
                few.copy_(wide)
            results[span] = _tile_times(_as_tile(outputs, back), self._backward)[: len(outputs)]
        return results


class _GpuMatrix(Matrix):
    """In bfloat16. A GPU gets one record at a time."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight.bfloat16(), bias

    def times(self, rows: Tensor) -> Tensor:
        outputs = (rows.bfloat16() @ self._weight.T).float()
        return outputs if self._bias is None else outputs.add_(self._bias)

    def back(self, rows: Tensor) -> Tensor:
        return (rows.bfloat16() @ self._weight).float()


def frozen_matrix(weight: Tensor, bias: Tensor | None, *, in_bfloat16: bool) -> Matrix:
    if in_bfloat16 and weight.is_cuda:
        return _GpuMatrix(weight, bias)
    if in_bfloat16 and _even_tiles(*weight.shape) and _even_tiles(*weight.shape[::-1]):
        return _TiledMatrix(weight, bias)
    return Float32Matrix(weight.float(), bias)


def multiply(inputs: Tensor, matrix: Matrix, trained: Tensor | None = None) -> Tensor:
    """`trained` is the matrix's weight, if that gets a gradient."""
    rows: Tensor = _Product.apply(inputs.flatten(0, -2), trained, matrix)  # type: ignore[no-untyped-call]
    return rows.view(*inputs.shape[:-1], -1)


class FrozenAffine(nn.Module):
    def __init__(self, matrix: Matrix) -> None:
        super().__init__()
        self.matrix = matrix

    def forward(self, inputs: Tensor) -> Tensor:
        return multiply(inputs, self.matrix)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, _trained: Tensor | None, matrix: Matrix) -> Tensor:
        ctx.matrix, ctx.rows = matrix, rows.detach() if ctx.needs_input_grad[1] else None
        return matrix.times(rows).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        of_rows = ctx.matrix.back(gradient) if ctx.needs_input_grad[0] else None
        return of_rows, None if ctx.rows is None else gradient.T @ ctx.rows, None


def _packed(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TILES[-1])
    return packed


def _tile_times(tile: Tensor, packed: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(tile, packed, None, "none", [], "")
    return product


def _by_tiles(rows: Tensor, packed: Tensor, fan_out: int, fan_in: int) -> Tensor:
    sizes, outputs = _even_tiles(fan_out, fan_in), rows.new_empty(len(rows), fan_out)
    for span in _spans(0, len(rows), sizes[-1]):
        outputs[span] = _tile_times(_as_tile(rows[span], sizes), packed)[: span.stop - span.start]
    return outputs


def _as_tile(rows: Tensor, sizes: tuple[int, ...]) -> Tensor:
    size = next(each for each in sizes if each >= len(rows))
    return (rows if size == len(rows) else functional.pad(rows, (0, 0, 0, size - len(rows)))).bfloat16().contiguous()


def _spans(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


@cache
def _even_tiles(fan_out: int, fan_in: int) -> tuple[int, ...]:
    """The numbers of rows for which oneDNN adds every row's terms in one order, which does not depend on the values.

    In this trial the terms cancel in pairs. So a result is rounding alone, and any other order changes it.
    """
    random, half = torch.Generator().manual_seed(0), fan_in // 2
    order = torch.randperm(fan_in, generator=random)

    def mirrored(count: int, sign: int) -> Tensor:
        values = torch.randn(count, half, generator=random).mul(2).sinh().bfloat16()
        return torch.cat([values, sign * values, values.new_zeros(count, fan_in % 2)], 1)[:, order]

    packed = _packed(mirrored(ROWS_PER_BLOCK, 1).repeat(-(-fan_out // ROWS_PER_BLOCK), 1)[:fan_out])
    rows = mirrored(2, -1).repeat(_TILES[-1] // 2, 1)
    expected = _tile_times(rows, packed)
    if not expected.roll(1, 0).equal(_tile_times(rows.roll(1, 0), packed)) or not expected.roll(2, 0).equal(expected):
        return ()
    return tuple(size for size in _TILES if _tile_times(rows[:size], packed).equal(expected[:size]))
