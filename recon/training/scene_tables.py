"""Random scenes, as the tables that the ray tracer reads."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from recon.training import raytracer as rt
from recon.training.raytracer import Table
from recon.training.sensor import CameraModel, sample_sensor_table
from recon.training.textures import Size

type Array = NDArray[np.float64]

MAX_OBJECTS = 112
PLANE_COUNT = 3
"""The first objects are the backdrop, the floor and a wall."""
REFERENCE_AREA_PX = 192 * 288
"""In larger frames, objects grow instead of multiplying."""
REFERENCE_DEPTH = 300.0


class SceneTables(NamedTuple):
    objects: Table
    """(MAX_OBJECTS, OBJECT_COLUMNS)."""
    views: Table
    """(views, VIEW_COLUMNS)."""
    bounds: Table
    """(views, MAX_OBJECTS, 4): the centre and half size of each object's bounding box in each view."""
    sensors: Table
    disparity_per_z: float


def _sample_log_uniform_array(
    rng: Generator, low: float, high: float, size: int | tuple[int, ...] = 1
) -> Array:
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def _sample_solids(
    rng: Generator, size: Size, scale: float, depth: float
) -> tuple[NDArray[np.int64], Array, Array, Array]:
    """Kind, centre, half size and rotation of each object, with z from 0 to `depth`."""
    count, (height, width) = MAX_OBJECTS, size
    kind = rng.choice([rt.CARD, rt.SPHERE, rt.BOX, rt.CYLINDER], count, p=rng.dirichlet([1.6, 0.8, 1.2, 0.8]))
    radius = _sample_log_uniform_array(rng, rng.uniform(5, 16), rng.uniform(45, 130), count) * np.linspace(
        1, 0.4, count
    )
    half_size = scale * radius[:, None] * _sample_log_uniform_array(rng, 0.5, 1.5, (count, 3))
    is_card = kind == rt.CARD
    is_rod = (rng.random(count) < rng.uniform(0, 0.55)) & ~is_card
    half_size[is_rod, :2] = _sample_log_uniform_array(rng, 0.4, 5 * scale, (is_rod.sum(), 1))
    half_size[is_rod, 2] = scale * _sample_log_uniform_array(rng, 15, 160, is_rod.sum())
    half_size[is_card] *= 1.5
    half_size[is_card, 2] = 1

    rotation = Rotation.random(count, rng).as_matrix()
    yaw = rng.choice(rng.uniform(0, np.pi, 2), count)
    upright = Rotation.from_euler("XZ", np.column_stack([np.full(count, rng.normal(np.pi / 2, 0.2)), yaw]))
    is_upright = rng.random(count) < rng.choice([0.1, 0.5, 0.9])
    rotation[is_upright] = upright.as_matrix()[is_upright]
    facing = Rotation.from_rotvec(rng.normal(0, 1, (count, 3)) * [0.4, 0.4, rng.choice([0.03, 2])])
    rotation[is_card] = facing.as_matrix()[is_card]

    margin = 0.12 * min(size)
    centre = rng.uniform([-margin, -margin, 0], [width + margin, height + margin, depth], (count, 3))
    # Clusters make compound objects; regular rows make fences, grilles and studs.
    for start in range(PLANE_COUNT + 2, count - 8, 12):
        member_count, choice = int(rng.integers(3, 9)), rng.random()
        group = slice(start, start + member_count)
        if choice < 0.4:
            centre[group] = centre[start] + rng.normal(0, half_size[start].mean() * 0.8, (member_count, 3))
        elif choice < 0.65:
            pitch = rotation[start][:, 0] * max(half_size[start, 0] * rng.uniform(2.2, 5), rng.uniform(5, 20))
            centre[group] = centre[start] + (np.arange(member_count)[:, None] - member_count / 2) * pitch
            kind[group], half_size[group], rotation[group] = kind[start], half_size[start], rotation[start]
    depth_extent = (np.abs(rotation[:, 2]) * half_size).sum(axis=1)
    centre[:, 2] = np.minimum(centre[:, 2], depth - depth_extent * 0.7)

    kind[:PLANE_COUNT], half_size[:PLANE_COUNT] = rt.PLANE, 1
    max_tilt = min(0.4, 0.4 * depth / max(size))
    tilt = np.clip(rng.normal(0, 0.25, 2), -max_tilt, max_tilt) * (rng.random() < 0.7)
    centre[0] = width / 2, height / 2, np.abs(tilt) @ [height / 2, width / 2]
    centre[1] = width / 2, height * rng.uniform(0.1, 0.8), 0
    centre[2] = width * rng.uniform(0.2, 0.8), height / 2, 0
    floor, wall = (
        [rng.uniform(0.6, 1.2), *rng.normal(0, 0.1, 2)],
        [0, rng.choice([-1, 1]) * rng.uniform(0.6, 1.1), 0],
    )
    rotation[:PLANE_COUNT] = Rotation.from_rotvec([[*tilt, rng.normal(0, 0.3)], floor, wall]).as_matrix()
    return kind, centre, half_size, rotation


def _sample_materials(
    rng: Generator, objects: Table, texture_count: int, mask_count: int, depth: float
) -> None:
    count = len(objects)
    objects[:, rt.TEXTURE] = rng.integers(texture_count, size=count)
    objects[:, rt.TEXEL_SCALE] = _sample_log_uniform_array(rng, 0.55, 1.9, count) * _sample_log_uniform_array(
        rng, 0.65, 1.5
    )
    objects[:, rt.UV_OFFSET : rt.UV_OFFSET + 2] = rng.uniform(0, 800, (count, 2))
    is_faint = rng.random((count, 1)) < rng.uniform(0, 0.5)
    contrast = np.where(is_faint, _sample_log_uniform_array(rng, 0.01, 0.4, (count, 1)), 1)
    tint = np.clip(rng.random((count, 1)) + rng.normal(0, rng.uniform(0.02, 0.3), (count, 3)), 0, 1)
    objects[:, rt.GAIN : rt.GAIN + 3] = contrast * _sample_log_uniform_array(rng, 0.55, 1.25, (count, 1))
    objects[:, rt.BIAS : rt.BIAS + 3] = (1 - contrast) * tint
    if rng.random() < 0.12:  # A blank backdrop: black, saturated or any grey.
        objects[0, rt.GAIN : rt.GAIN + 3] = 0.004
        objects[0, rt.BIAS : rt.BIAS + 3] = rng.choice([0.01, 1.2, rng.random()])
    objects[:, rt.MASK] = rng.integers(mask_count, size=count)

    is_glossy = rng.random(count) < rng.choice([0, 0.2, 0.5, 0.9], p=[0.25, 0.3, 0.3, 0.15])
    is_highlight = rng.random(count) < 0.5
    objects[:, rt.REFLECTANCE] = is_glossy * _sample_log_uniform_array(rng, 0.02, 0.7, count)
    objects[:, rt.SHININESS] = is_highlight * _sample_log_uniform_array(rng, 0.7, 30, count)
    objects[:, rt.REFLECTION_TEXTURE] = rng.integers(texture_count, size=count)
    # Concave and refracting surfaces form their image in front.
    direction = np.where(rng.random(count) < 0.15, -0.3, 1)
    objects[:, rt.REFLECTION_DEPTH] = direction * depth * _sample_log_uniform_array(rng, 0.03, 1, count)
    objects[:, rt.CURVATURE] = _sample_log_uniform_array(rng, 40, 300, count)
    is_transparent = rng.random(count) < rng.choice([0, 0.12], p=[0.8, 0.2])
    objects[:, rt.OPACITY] = np.where(is_transparent, rng.uniform(0.15, 0.85, count), 1)
    objects[:PLANE_COUNT, rt.OPACITY] = 1
    objects[:, rt.SHADING] = rng.uniform(0.2, 0.95)
    # Shared materials give depth edges without a colour edge.
    source = np.where(rng.random(count) < rng.uniform(0, 0.7), rng.integers(0, 8, count), np.arange(count))
    objects[:, rt.TEXTURE : rt.MASK] = objects[source, rt.TEXTURE : rt.MASK]


def sample_scene(
    rng: Generator,
    positions: Array,
    mixing: Array,
    size: Size,
    disparity_range: tuple[float, float],
    model: CameraModel,
    bank_sizes: tuple[int, int],
) -> SceneTables:
    """A scene seen from (views, 2) `positions`, centred on 0, within about `disparity_range` px per unit.

    `mixing` is (views, cameras): the weight of each camera's random error in each view.
    `bank_sizes` are the counts of textures and masks.
    """
    (view_count, camera_count), (far, near) = mixing.shape, disparity_range
    relative_area = math.prod(size) / REFERENCE_AREA_PX
    scale, radius = math.sqrt(max(relative_area, 0.25)), float(np.abs(positions).max())
    # The second bound keeps every ray steeper than the tilted backdrop.
    depth = max(REFERENCE_DEPTH * scale, 1.7 * radius * (near - far))
    disparity_per_z = max(near - far, 1e-6) / depth
    kind, centre, half_size, rotation = _sample_solids(rng, size, scale, depth)
    centre[:, 2] += far / disparity_per_z

    objects = np.zeros((MAX_OBJECTS, rt.OBJECT_COLUMNS), np.float32)
    objects[:, rt.KIND] = kind
    objects[:, rt.MATRIX : rt.MATRIX + 9] = (rotation.transpose(0, 2, 1) / half_size[..., None]).reshape(
        -1, 9
    )
    objects[:, rt.CENTRE : rt.CENTRE + 3], objects[:, rt.HALF_SIZE : rt.HALF_SIZE + 3] = centre, half_size
    objects[:, rt.MAX_Z] = near / disparity_per_z
    objects[0, rt.MAX_Z] = 1e6
    _sample_materials(rng, objects, *bank_sizes, depth)

    slope = positions * disparity_per_z + mixing @ rng.normal(
        0, model.misalignment_px / 2 / depth, (camera_count, 2)
    )
    frequency = 2 * np.pi / _sample_log_uniform_array(rng, 12, 160, MAX_OBJECTS)
    max_amplitude = np.minimum(min(0.3 / (np.abs(slope).max() + 1e-9), 1.5) / frequency, 25 * scale)
    has_relief = rng.random(MAX_OBJECTS) < rng.uniform(0, 0.8)
    objects[:, rt.RELIEF_AMPLITUDE] = has_relief * rng.random(MAX_OBJECTS) * max_amplitude
    objects[:, rt.RELIEF_FREQUENCY] = frequency

    views = np.zeros((view_count, rt.VIEW_COLUMNS), np.float32)
    views[:, rt.SLOPE : rt.SLOPE + 2] = slope
    warp = rng.normal(0, model.misalignment_px, (camera_count, 6)) * np.tile(
        [0.55 / max(size), 0.55 / max(size), 0.8], 2
    )
    views[:, rt.WARP : rt.WARP + 6] = mixing @ warp
    views[:, rt.APERTURE] = model.defocus_px / depth
    views[:, rt.FOCUS_Z] = rng.uniform(far, near) / disparity_per_z
    light = np.array([*rng.normal(0, 0.7, 2), 1])
    views[:, rt.LIGHT : rt.LIGHT + 3] = light / np.linalg.norm(light)
    views[:, rt.SHADOW_TEXTURE], views[:, rt.SHADOW_STRENGTH] = (
        rng.integers(bank_sizes[0]),
        rng.uniform(0, 1.3),
    )
    solid_count = rng.uniform(20, MAX_OBJECTS - PLANE_COUNT) if rng.random() < 0.5 else rng.uniform(4, 28)
    views[:, rt.OBJECT_COUNT] = PLANE_COUNT + math.ceil(solid_count)

    axes = rotation * half_size[:, None]
    image_axes = axes[None, :, :2] - slope[:, None, :, None] * axes[None, :, 2:]
    image_centre = centre[None, :, :2] - slope[:, None] * centre[None, :, 2:]
    relief_px = objects[:, rt.RELIEF_AMPLITUDE, None] * np.abs(slope)[:, None]
    bounds = np.concatenate([image_centre, np.abs(image_axes).sum(axis=3) + relief_px + 4], axis=2)
    bounds[:, :PLANE_COUNT, 2:] = np.where(rng.random(PLANE_COUNT) < [1, 0.55, 0.2], 1e9, -1)[:, None]
    sensors = sample_sensor_table(rng, model, mixing)
    return SceneTables(objects, views, bounds.astype(np.float32), sensors, disparity_per_z)
