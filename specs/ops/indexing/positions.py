"""Keeps a negative position an error outside eager torch too."""

import torch
from torch import Tensor


def unwrapped(index: Tensor) -> Tensor:
    """Compiled kernels and ONNX count a negative position from the end, but refuse a large one."""
    if torch.compiler.is_compiling():
        return torch.where(index < 0, torch.iinfo(index.dtype).max, index)
    return index
