"""A Numba ray tracer for generated scenes; the same source compiles for the CPU and for CUDA.

Scenes live in projective space: the ray of pixel p in a view is (p + slope × z, z), so disparity is
proportional to z, and the largest z is the visible surface.
"""

import math

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

type Table = NDArray[np.float32]
type Bank = NDArray[np.uint8]
type Vector = tuple[float, float, float]

SUPERSAMPLING = 3
NO_HIT = -1e9
PLANE, CARD, SPHERE, BOX, CYLINDER = range(5)

# Columns of the object table.
KIND, MATRIX, CENTRE, HALF_SIZE, TEXTURE, TEXEL_SCALE, UV_OFFSET, GAIN, BIAS = (
    0,
    1,
    10,
    13,
    16,
    17,
    18,
    20,
    23,
)
MASK, REFLECTANCE, REFLECTION_TEXTURE, REFLECTION_DEPTH, CURVATURE, SHININESS = range(26, 32)
OPACITY, SHADING, MAX_Z, RELIEF_AMPLITUDE, RELIEF_FREQUENCY, OBJECT_COLUMNS = range(32, 38)

# Columns of the view table. WARP is a 2×3 affine misalignment, added to the pixel.
SLOPE, WARP, APERTURE, FOCUS_Z, LIGHT = 0, 2, 8, 9, 10
SHADOW_TEXTURE, SHADOW_STRENGTH, OBJECT_COUNT, VIEW_COLUMNS = range(13, 17)


# Makes a function callable from both CPU and CUDA kernels.
inline_in_kernels = register_jitable(fastmath=True, error_model="numpy", _nrt=False)


@inline_in_kernels
def _mirror_coordinate(value: float, size: int) -> float:
    period = 2.0 * (size - 1)
    value -= period * math.floor(value / period)
    return max(0.0, min(min(value, period - value), size - 1.001))


@inline_in_kernels
def _sample_texture(bank: Bank, index: float, u: float, v: float) -> Vector:
    u, v = _mirror_coordinate(u, bank.shape[2]), _mirror_coordinate(v, bank.shape[1])
    texture, column, row = int(index), int(u), int(v)
    red, green, blue = 0.0, 0.0, 0.0
    for dy in range(2):
        for dx in range(2):
            weight = (1 - abs(u - column - dx)) * (1 - abs(v - row - dy)) * (1 / 255)
            red += weight * bank[texture, row + dy, column + dx, 0]
            green += weight * bank[texture, row + dy, column + dx, 1]
            blue += weight * bank[texture, row + dy, column + dx, 2]
    return red, green, blue


@inline_in_kernels
def _transform_vector(item: Table, x: float, y: float, z: float) -> Vector:
    return (
        item[MATRIX] * x + item[MATRIX + 1] * y + item[MATRIX + 2] * z,
        item[MATRIX + 3] * x + item[MATRIX + 4] * y + item[MATRIX + 5] * z,
        item[MATRIX + 6] * x + item[MATRIX + 7] * y + item[MATRIX + 8] * z,
    )


@inline_in_kernels
def _intersect_slab(origin: float, direction: float) -> tuple[float, float]:
    inverse = 1 / (direction if abs(direction) > 1e-9 else 1e-9)
    first, second = (-1 - origin) * inverse, (1 - origin) * inverse
    return min(first, second), max(first, second)


@inline_in_kernels
def _intersect_object(item: Table, masks: Bank, x: float, y: float, slope_x: float, slope_y: float) -> float:
    """The z of the nearest hit, or `NO_HIT`."""
    ox, oy, oz = _transform_vector(item, x - item[CENTRE], y - item[CENTRE + 1], 0.0 - item[CENTRE + 2])
    dx, dy, dz = _transform_vector(item, slope_x, slope_y, 1.0)
    kind = item[KIND]
    if kind <= CARD:
        inverse = 1 / (dz if abs(dz) > 1e-9 else 1e-9)
        z, relief = -oz * inverse, 0.0
        if item[RELIEF_AMPLITUDE] > 0:
            # Fixed-point iteration; the scene sampler bounds the relief's gradient so that it converges.
            for _ in range(4):
                a = np.float32((x + slope_x * z) * item[RELIEF_FREQUENCY] + item[UV_OFFSET])
                b = np.float32((y + slope_y * z) * item[RELIEF_FREQUENCY] + item[UV_OFFSET + 1])
                wave = math.sin(np.float32(a + 2 * math.sin(np.float32(b * 0.37))))
                relief = item[RELIEF_AMPLITUDE] * wave * math.sin(np.float32(b * 0.6 + a * 0.23))
                z = (relief * item[MATRIX + 8] - oz) * inverse
        if kind == PLANE:
            return z if z < item[MAX_Z] else NO_HIT
        u, v = ox + z * dx - relief * item[MATRIX + 2], oy + z * dy - relief * item[MATRIX + 5]
        if max(abs(u), abs(v)) >= 1:
            return NO_HIT
        half = (masks.shape[1] - 1) / 2
        return z if _sample_texture(masks, item[MASK], (u + 1) * half, (v + 1) * half)[0] > 0.5 else NO_HIT
    low, high = _intersect_slab(oz, dz)
    if kind == BOX:
        low_x, high_x = _intersect_slab(ox, dx)
        low_y, high_y = _intersect_slab(oy, dy)
        low, high = max(low, max(low_x, low_y)), min(high, min(high_x, high_y))
    else:
        axial = 1.0 if kind == SPHERE else 0.0
        quadratic = dx * dx + dy * dy + axial * dz * dz + 1e-12
        linear = ox * dx + oy * dy + axial * oz * dz
        discriminant = linear * linear - quadratic * (ox * ox + oy * oy + axial * oz * oz - 1)
        if discriminant <= 0:
            return NO_HIT
        root = math.sqrt(discriminant)
        low, high = max(low, (-linear - root) / quadratic), min(high, (-linear + root) / quadratic)
    return high if high > low else NO_HIT


@inline_in_kernels
def _locate_on_surface(item: Table, x: float, y: float, z: float) -> tuple[float, float, Vector]:
    """The texture coordinates and the camera-facing unit normal at a point on `item`."""
    lx, ly, lz = _transform_vector(item, x - item[CENTRE], y - item[CENTRE + 1], z - item[CENTRE + 2])
    kind = item[KIND]
    u, v = lx * item[HALF_SIZE], ly * item[HALF_SIZE + 1]
    nx, ny, nz = 0.0, 0.0, 1.0
    if kind == SPHERE:
        nx, ny, nz = lx, ly, lz
        u += 0.4 * lz * item[HALF_SIZE + 2]
    elif kind == CYLINDER and abs(lz) < 0.9999:
        nx, ny, nz = lx, ly, 0.0
        u, v = u + 0.5 * v, lz * item[HALF_SIZE + 2]
    elif kind == BOX and abs(lz) < max(abs(lx), abs(ly)):
        if abs(lx) > abs(ly):
            nx, nz, u = 1.0, 0.0, lz * item[HALF_SIZE + 2]
        else:
            ny, nz, v = 1.0, 0.0, lz * item[HALF_SIZE + 2]
    wx = item[MATRIX] * nx + item[MATRIX + 3] * ny + item[MATRIX + 6] * nz
    wy = item[MATRIX + 1] * nx + item[MATRIX + 4] * ny + item[MATRIX + 7] * nz
    wz = item[MATRIX + 2] * nx + item[MATRIX + 5] * ny + item[MATRIX + 8] * nz
    norm = (1.0 if wz >= 0 else -1.0) / math.sqrt(wx * wx + wy * wy + wz * wz + 1e-18)
    scale = item[TEXEL_SCALE]
    return u * scale + item[UV_OFFSET], v * scale + item[UV_OFFSET + 1], (wx * norm, wy * norm, wz * norm)


@inline_in_kernels
def _mix_colours(first: Vector, second: Vector, weight: float) -> Vector:
    return (
        first[0] + weight * (second[0] - first[0]),
        first[1] + weight * (second[1] - first[1]),
        first[2] + weight * (second[2] - first[2]),
    )


@inline_in_kernels
def _shade_hit(
    item: Table, view: Table, textures: Bank, x: float, y: float, z: float, slope_x: float, slope_y: float
) -> Vector:
    world_x, world_y = x + slope_x * z, y + slope_y * z
    u, v, (nx, ny, nz) = _locate_on_surface(item, world_x, world_y, z)
    red, green, blue = _sample_texture(textures, item[TEXTURE], u, v)
    lambert = max(0.0, nx * view[LIGHT] + ny * view[LIGHT + 1] + nz * view[LIGHT + 2])
    shadow_u, shadow_v = 0.12 * (world_x - z * view[LIGHT]), 0.12 * (world_y - z * view[LIGHT + 1])
    shadow = _sample_texture(textures, view[SHADOW_TEXTURE], shadow_u, shadow_v)[1]
    light = (1 + item[SHADING] * (lambert - 0.75)) * (1 + view[SHADOW_STRENGTH] * (shadow - 0.55))
    red = (red * item[GAIN] + item[BIAS]) * light
    green = (green * item[GAIN + 1] + item[BIAS + 1]) * light
    blue = (blue * item[GAIN + 2] + item[BIAS + 2]) * light
    if item[REFLECTANCE] <= 0:
        return red, green, blue
    # The reflection is a virtual image off the surface, so it has its own disparity.
    virtual_z = z - item[REFLECTION_DEPTH]
    u = x + slope_x * virtual_z + item[CURVATURE] * nx + item[UV_OFFSET + 1]
    v = y + slope_y * virtual_z + item[CURVATURE] * ny + item[UV_OFFSET]
    if item[SHININESS] > 0:
        phase = math.cos(np.float32(u * 0.021)) + math.cos(np.float32(v * 0.027 + u * 0.006)) - 2
        highlight = 2 * item[REFLECTANCE] * math.exp(np.float32(item[SHININESS] * phase))
        return red + highlight, green + highlight, blue + highlight
    reflection = _sample_texture(textures, item[REFLECTION_TEXTURE], u * 0.3, v * 0.3)
    return _mix_colours((red, green, blue), reflection, item[REFLECTANCE])


@inline_in_kernels
def trace_sample(
    objects: Table,
    view: Table,
    bounds: Table,
    textures: Bank,
    masks: Bank,
    radiance: Table,
    depth: Table,
    row: int,
    column: int,
) -> None:
    """Write one supersample of one view into `radiance` (3, 3H, 3W), and central ones into `depth` (H, W)."""
    sub_x, sub_y = column % SUPERSAMPLING - 1, row % SUPERSAMPLING - 1
    # A rotated sample grid gives 9 coverage levels on axis-aligned edges.
    x, y = (column - 1) / SUPERSAMPLING + sub_y / 9, (row - 1) / SUPERSAMPLING - sub_x / 9
    x, y = (
        x + view[WARP] * x + view[WARP + 1] * y + view[WARP + 2],
        y + view[WARP + 3] * x + view[WARP + 4] * y + view[WARP + 5],
    )
    lens_x, lens_y = view[APERTURE] * sub_y, -view[APERTURE] * sub_x
    slope_x, slope_y = view[SLOPE] + lens_x, view[SLOPE + 1] + lens_y
    x, y = x - lens_x * view[FOCUS_Z], y - lens_y * view[FOCUS_Z]
    first_z, second_z, first, second = NO_HIT, NO_HIT, 0, 0
    x32, y32 = np.float32(x), np.float32(y)
    for index in range(int(view[OBJECT_COUNT])):
        if abs(x32 - bounds[index, 0]) > bounds[index, 2] or abs(y32 - bounds[index, 1]) > bounds[index, 3]:
            continue
        z = _intersect_object(objects[index], masks, x, y, slope_x, slope_y)
        if z > first_z:
            first_z, second_z, first, second = z, first_z, index, first
        elif z > second_z:
            second_z, second = z, index
    colour = _shade_hit(objects[first], view, textures, x, y, first_z, slope_x, slope_y)
    opacity = objects[first, OPACITY]
    if opacity < 1 and second_z > NO_HIT:
        behind = _shade_hit(objects[second], view, textures, x, y, second_z, slope_x, slope_y)
        colour = _mix_colours(behind, colour, opacity)
        if opacity < 0.5:
            first_z = second_z
    radiance[0, row, column], radiance[1, row, column], radiance[2, row, column] = colour
    if sub_x == 0 and sub_y == 0:
        depth[row // SUPERSAMPLING, column // SUPERSAMPLING] = first_z


@numba.njit(nogil=True, cache=True, fastmath=True)
def trace_view(
    objects: Table, view: Table, bounds: Table, textures: Bank, masks: Bank, radiance: Table, depth: Table
) -> None:
    """Trace every sample of one view on the CPU."""
    for row in range(radiance.shape[1]):
        for column in range(radiance.shape[2]):
            trace_sample(objects, view, bounds, textures, masks, radiance, depth, row, column)
