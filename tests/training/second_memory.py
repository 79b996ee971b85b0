"""Stands in for a GPU's separate memory, on a machine that has none. It checks placement, not CUDA."""

from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedmeta.privacy import noise

CUDA = torch.device("cuda")
_MAY_MIX = ("__set__", "copy_", "_has_compatible_shallow_copy_type")


def address(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage().data_ptr()


def _sample_on_cpu(values, deviation, grid, stream):
    """Triton's interpreter is too slow for training, so the GPU's sampler has tests of its own."""
    noise.add_gaussian((here := values.cpu()).numpy(), deviation, stream, scale=1 / grid)
    values.copy_(here)


class SecondMemory(TorchFunctionMode):
    """Tensors sent to "cuda" are copied and marked. As on a GPU, they neither mix with others nor become arrays."""

    def __init__(self):
        super().__init__()
        self._marked = {}  # Keeps them alive, so that no address is used again.

    def __enter__(self):
        self._sampler = patch.object(noise, "gpu_sampler", lambda device, dtype: _sample_on_cpu)
        self._sampler.start()
        return super().__enter__()

    def __exit__(self, *error):
        self._sampler.stop()
        return super().__exit__(*error)

    def holds(self, tensor):
        return address(tensor) in self._marked

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu") and self.holds(args[0]):
            return CUDA if function.__self__.__name__ == "device" else False
        if name == "to" and CUDA in args[1:2]:
            return args[0] if self.holds(args[0]) else self._mark(args[0].clone())
        if name == "cpu":
            return args[0].clone() if self.holds(args[0]) else args[0]
        if kwargs.get("device") == CUDA:
            return self._mark(function(*args, **(kwargs | {"device": "cpu"})))
        # An index may be on the CPU, and so may a scalar.
        operands = (args[0], *args[2:]) if name in ("__getitem__", "__setitem__") else (args, kwargs)
        tensors = [each for each in tree_leaves(operands) if isinstance(each, torch.Tensor) and each.numel()]
        places = {self.holds(each) for each in tensors if each.dim() or self.holds(each)}
        assert len(places) < 2 or name in _MAY_MIX, f"{name} mixes devices"
        assert name != "numpy" or True not in places, "a tensor on the device cannot become an array"
        result = function(*args, **kwargs)
        return self._mark(result) if places == {True} else result

    def _mark(self, result):
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor) and each.numel():
                self._marked[address(each)] = each
        return result
