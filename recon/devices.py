"""Where to compute, and how views get there and back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from common.errors import PlenorigError
from recon.options import DEVICES, MIN_MEMORY_MB

CPU_MEMORY_MB = 1024
GPU_MEMORY_FRACTION = 0.6
"""Of the free memory; the remainder holds the disparity maps and absorbs fragmentation."""


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for "auto" the fastest one present."""
    if isinstance(name, torch.device):
        return name
    kind, _, number = name.partition(":")
    if name not in DEVICES and not (kind == "cuda" and number.isdecimal()):
        raise PlenorigError(f"unknown device {name!r}; choose from {', '.join(DEVICES)}, or cuda:N")
    counts: dict[str, Callable[[], int]] = {
        "cuda": lambda: torch.cuda.device_count() * torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count()))
    if int(number or 0) >= counts[kind]():
        raise PlenorigError(f"this torch build finds no {name} device; use --device cpu")
    return torch.device(name)


def select_memory_mb(memory_mb: int | None, device: torch.device) -> int:
    """`memory_mb` if given, or else most of what a GPU has free. On a CPU, larger tiles are no faster."""
    if memory_mb is not None:
        return memory_mb
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
    elif device.type == "mps":
        free_bytes = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    else:
        return CPU_MEMORY_MB
    return max(MIN_MEMORY_MB, int(GPU_MEMORY_FRACTION * free_bytes) // 2**20)


def run_with_memory_retry[Result](job: Callable[[int], Result], memory_mb: int) -> Result:
    """Run `job(memory_mb)`, and again with half the budget for as long as the device runs out of memory."""
    while True:
        try:
            return job(memory_mb)
        except torch.OutOfMemoryError:
            memory_mb //= 2
        if memory_mb < MIN_MEMORY_MB:
            raise PlenorigError("the GPU is out of memory even with the smallest tiles; use --device cpu")


def get_network_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def enable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """A context in which convolutions and matrix products run in `get_network_dtype`."""
    dtype = get_network_dtype(device)
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def convert_to_tensor(views: NDArray[Any], device: torch.device) -> Tensor:
    """(N, height, width, C) integers -> (N, C, height, width) floats from 0 to 1."""
    pixels = torch.tensor(np.ascontiguousarray(views, np.uint8 if views.dtype == np.uint8 else np.int32))
    planes = pixels.to(device).permute(0, 3, 1, 2).contiguous()
    return planes.float().div_(np.iinfo(views.dtype).max)


def convert_to_views(planes: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The inverse of `convert_to_tensor`, rounded and clipped."""
    white = np.iinfo(dtype).max
    levels = (planes * white).add_(0.5).clamp_(0, white).to(torch.uint8 if white == 255 else torch.int32)
    return torch.stack(levels.unbind(1), dim=-1).cpu().numpy().astype(dtype, copy=False)
