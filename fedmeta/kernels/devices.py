"""Which kernels serve a device."""

import torch

from fedmeta.kernels.compiled import Compiled
from fedmeta.kernels.interface import Kernels
from fedmeta.kernels.portable import Portable

CPU: Kernels = Compiled()


def kernels_for(device: torch.device | str) -> Kernels:
    return CPU if torch.device(device).type == "cpu" else Portable(torch.device(device))
