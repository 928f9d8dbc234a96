"""The ray tracer's CUDA kernel. Importing this module needs the `cuda-training` extra."""

from importlib import import_module

import numpy as np
from torch import Tensor

from recon.training.raytracer import Bank, Table, trace_sample

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 uses this alias, which NumPy 2.5 removed.
cuda = import_module("numba.cuda")

BLOCK_SIZE = (16, 8, 1)


@cuda.jit(fastmath=True)  # type: ignore[untyped-decorator]
def _trace_kernel(
    objects: Table, views: Table, bounds: Table, textures: Bank, masks: Bank, radiance: Table, depth: Table
) -> None:
    column, row, index = cuda.grid(3)
    if row < radiance.shape[2] and column < radiance.shape[3]:
        view, view_bounds = views[index], bounds[index]
        trace_sample(
            objects[index], view, view_bounds, textures, masks, radiance[index], depth[index], row, column
        )


def trace_views(
    objects: Tensor,
    views: Tensor,
    bounds: Tensor,
    textures: Tensor,
    masks: Tensor,
    radiance: Tensor,
    depth: Tensor,
) -> None:
    """`raytracer.trace_view` for a batch of views, enqueued on the default stream."""
    view_count, _, height, width = radiance.shape
    block_counts = -(-width // BLOCK_SIZE[0]), -(-height // BLOCK_SIZE[1]), view_count
    with cuda.gpus[radiance.device.index]:
        tensors = objects, views, bounds, textures, masks, radiance, depth
        _trace_kernel[block_counts, BLOCK_SIZE](
            *(cuda.as_cuda_array(tensor, sync=False) for tensor in tensors)
        )
