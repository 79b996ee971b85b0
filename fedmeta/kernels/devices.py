"""Which kernels serve a device."""

import torch

from fedmeta.errors import InputError
from fedmeta.kernels.compiled import Compiled
from fedmeta.kernels.portable import Kernels

CPU: Kernels = Compiled()


def require_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(f'simulation.device is "cuda", and torch {torch.__version__} finds no GPU on this machine')


def kernels_for(device: torch.device | str) -> Kernels:
    return CPU if torch.device(device).type == "cpu" else Kernels(torch.device(device))
