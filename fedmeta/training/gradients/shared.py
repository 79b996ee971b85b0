"""A value that a model computes once for its whole batch, such as the embeddings of the positions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

_AXES_OF_ACTIVATIONS = 3
_BY_ROW = {"add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "cat", "concat"}


class Shared(Tensor):
    """Has the shape that the model expects, and carries a copy for each row of the batch.

    Autograd would sum the rows' gradients where the value is broadcast. So where it meets the rows' activations, each
    row gets its own copy, and the gradients stay apart.
    """

    copies: Tensor
    """[rows, *shape]"""

    @staticmethod
    def of(copies: Tensor) -> "Shared":
        value = copies[0].detach().clone().as_subclass(Shared)
        value.copies = copies
        return value

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        leaves, structure = tree_flatten((args, kwargs or {}))
        shared = [each for each in leaves if isinstance(each, Shared)]

        def call_with(*values: Tensor) -> Any:
            given = iter(values)
            filled = [next(given) if isinstance(each, Shared) else each for each in leaves]
            positional, named = tree_unflatten(filled, structure)
            return func(*positional, **named)

        axes = max((each.ndim for each in leaves if isinstance(each, Tensor) and type(each) is not Shared), default=0)
        if axes >= _AXES_OF_ACTIVATIONS:
            if func.__name__.strip("_") not in _BY_ROW:
                raise RuntimeError(f"a value that all records share meets their activations in {func.__name__}")
            return call_with(*(_by_row(each.copies, axes) for each in shared))
        result = call_with(*(each.copies[0].detach().clone() for each in shared))
        if not isinstance(result, Tensor):
            return result
        return Shared.of(torch.vmap(call_with)(*(each.copies for each in shared)))


def copies_of(value: Tensor, rows: int) -> Tensor:
    return value.copies if isinstance(value, Shared) else value.expand(rows, *value.shape).contiguous()


def _by_row(copies: Tensor, axes: int) -> Tensor:
    """What broadcasting to so many axes would give, with each row from its own copy."""
    rows, *shape = copies.shape
    shape = [1] * (axes - len(shape)) + shape
    if shape[0] == 1:
        return copies.reshape(rows, *shape[1:])
    return copies.reshape(rows, rows, *shape[1:]).diagonal().movedim(-1, 0)
