"""Selection of frames, and the feature tracks of all selected frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from natsort import natsorted

from calibration.geometry import Floats, Indices, Mask, Size
from calibration.scene import diagnostics
from calibration.scene.matching import extract_features, get_tracking_reduction, match_frame
from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, create_progress_subrange, track_progress

IMAGE_BUDGET = 32
"""Frames are sampled up to about this many images."""
MAX_FRAME_COUNT = 24
"""Further frames are read, up to this count, while some camera has too few matches."""
MAX_OBSERVATION_COUNT = 24_000
"""Of tracks times cameras, which bounds the time of the adjustment."""
MIN_TRACK_BUDGET = 800


@dataclass(frozen=True, eq=False)
class SceneObservations:
    names: tuple[str, ...]
    sizes: Floats
    """(C, 2): width and height."""
    frames: dict[int, Mapping[str, Image]]
    """The frames that were matched, by index."""
    tracks: Floats
    """(T, C, 2) source pixels; NaN where unobserved."""
    frame_indices: Indices
    """(T,)."""

    @property
    def reductions(self) -> Floats:
        return np.array([get_tracking_reduction(size) for size in self.sizes])

    def select_observations(self, selected: Mask) -> tuple["SceneObservations", Mask]:
        """Keep the (C, T) `selected` observations. Also return which tracks still have two or more."""
        remaining = selected.sum(axis=0) > 1
        tracks = np.where(selected.T[..., None], self.tracks, np.nan)[remaining]
        frame_indices = self.frame_indices[remaining]
        frames = {index: images for index, images in self.frames.items() if index in frame_indices}
        return replace(self, frames=frames, tracks=tracks, frame_indices=frame_indices), remaining


def _order_frames(frame_count: int) -> Iterator[int]:
    """Yield every index once, so that each prefix is spread over the whole sequence."""
    bit_count = (frame_count - 1).bit_length()
    reversed_bits = (int(f"{index:0{bit_count}b}"[::-1], 2) for index in range(2**bit_count))
    yield from dict.fromkeys(value * frame_count >> bit_count for value in reversed_bits)


def _validate_image(name: str, image: Image, sizes: dict[str, Size]) -> None:
    if image.ndim != 3 or image.shape[2] not in (1, 3) or image.dtype not in (np.uint8, np.uint16):
        raise PlenorigError(
            f"camera {name}: expected a uint8 or uint16 image of shape (height, width, 1 or 3), "
            f"not {image.dtype} of shape {image.shape}"
        )
    height, width = image.shape[:2]
    if (size := sizes.setdefault(name, (width, height))) != (width, height):
        raise PlenorigError(f"camera {name} has images of both {size[0]}×{size[1]} and {width}×{height}")


def _limit_tracks(tracks: Floats) -> Indices:
    """Return a uniform sample of the tracks that keeps those of poorly observed cameras."""
    budget = max(MAX_OBSERVATION_COUNT // tracks.shape[1], MIN_TRACK_BUDGET)
    visible = np.isfinite(tracks[..., 0])
    rarity = (visible / visible.sum(axis=0)).max(axis=1)
    keys = np.random.default_rng(0).exponential(size=len(tracks)) / rarity
    return np.sort(np.argsort(keys)[:budget])


def observe_scene(
    frames: Sequence[Mapping[str, Image]], names: Sequence[str] | None, progress: Progress
) -> SceneObservations:
    """Match a sample of `frames`, for the cameras in `names`, or else for all cameras in natural order."""
    camera_names = {name for images in frames for name in images}
    if names is None:
        names = natsorted(camera_names)
    elif unknown := camera_names - set(names):
        raise PlenorigError(f"positions has no entry for camera {', '.join(natsorted(unknown))}")
    names = tuple(name for name in names if name in camera_names)
    usable = [index for index, images in enumerate(frames) if len(images) > 1]
    if not usable:
        raise PlenorigError(
            "solving the array from the scene needs a frame with images from two or more cameras"
        )
    if isolated := camera_names - {name for index in usable for name in frames[index]}:
        raise PlenorigError(f"camera {', '.join(natsorted(isolated))} shares no frame with another camera")
    planned_count = min(len(usable), max(2, IMAGE_BUDGET // len(names)))
    sizes: dict[str, Size] = {}
    tracks: dict[int, Floats] = {}
    corner_counts, linked = np.zeros(len(names), np.intp), np.zeros(len(names), bool)
    for index in (usable[position] for position in _order_frames(len(usable))):
        images, is_extra = frames[index], len(tracks) >= planned_count
        if is_extra and linked.all():
            break
        unlinked = {name for name, is_linked in zip(names, linked, strict=True) if not is_linked}
        required = unlinked if len(tracks) < MAX_FRAME_COUNT else camera_names - sizes.keys()
        if is_extra and required.isdisjoint(images):
            continue
        start, end = np.minimum([len(tracks), len(tracks) + 1], planned_count) / planned_count
        middle, views = (start + end) / 2, {}
        for name in track_progress(
            [name for name in names if name in images],
            "Finding features",
            create_progress_subrange(progress, start, middle),
        ):
            _validate_image(name, images[name], sizes)
            camera = names.index(name)
            views[camera] = extract_features(images[name])
            corner_counts[camera] = max(corner_counts[camera], len(views[camera].corners))
        tracks[index] = match_frame(views, len(names), create_progress_subrange(progress, middle, end))
        linked = diagnostics.find_linked_cameras(np.concatenate(list(tracks.values())))
    all_tracks = np.concatenate(list(tracks.values()))
    diagnostics.require_texture(names, corner_counts)
    diagnostics.require_overlap(names, all_tracks)
    selected = _limit_tracks(all_tracks)
    diagnostics.require_overlap(names, all_tracks[selected])
    return SceneObservations(
        names,
        np.array([sizes[name] for name in names]),
        {index: frames[index] for index in tracks},
        all_tracks[selected],
        np.repeat(list(tracks), [len(frame_tracks) for frame_tracks in tracks.values()])[selected],
    )
