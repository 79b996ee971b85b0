"""Which kernels serve a device."""

from importlib.metadata import distributions

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from fedmeta.errors import InputError
from fedmeta.kernels.compiled import Compiled
from fedmeta.kernels.portable import Array, Kernels

CPU: Kernels = Compiled()
# Earlier ones may round a kernel's arguments to float32.
_LEAST_TRITON = "3.6"


def require_device(device: str) -> None:
    if device != "cuda":
        return
    if not torch.cuda.is_available():
        raise InputError(f'simulation.device is "cuda", and torch {torch.__version__} finds no GPU on this machine')
    if not any(TorchVersion(each.version) >= _LEAST_TRITON for each in distributions(name="triton")):
        raise InputError(
            f'simulation.device is "cuda", whose noise needs Triton {_LEAST_TRITON}; torch 2.10 or later brings it'
        )


def as_array(tensor: Tensor) -> Array:
    """The same memory, as its device's kernels take it."""
    return tensor.numpy() if tensor.is_cpu else tensor


def kernels_for(device: torch.device | str) -> Kernels:
    return CPU if torch.device(device).type == "cpu" else Kernels(torch.device(device))
