"""Board images for the detector, from any image source."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from app.workflows.image_sources.base import ImageSource, develop_image
from app.workflows.image_sources.discovery import open_image_source
from calibration.detection import CalibrationImageSource, ImageReference
from common.errors import PlenorigError
from common.progress import Progress, ignore_progress
from recon.files import Hints
from recon.files.hints import NO_HINTS

MAX_FRAME_COUNT = 60
"""The default for a take or a video."""


def open_calibration_images(
    paths: Sequence[Path], hints: Hints = NO_HINTS, progress: Progress = ignore_progress
) -> ImageSource:
    """Open footage of any kind, or one video for each camera."""
    images = open_image_source(paths, hints, expects_cameras=True, progress=progress)
    images.require_known_format(images.default_frame)
    return images


def select_board_images(
    images: ImageSource, max_frame_count: int = MAX_FRAME_COUNT
) -> CalibrationImageSource:
    """Return the images in which to search for the board. They are decoded as the detector consumes them."""
    if not images.is_sequence:
        raise PlenorigError(
            f"the names in {images.path} do not give both a camera and a frame; "
            "if each image holds all cameras, pass --views ROWSxCOLS, such as 1x2, "
            "or for a single camera, --views 1x1"
        )
    frames = images.select_board_frames(max_frame_count)

    def iter_image_references() -> Iterator[ImageReference]:
        for frame in frames:
            for name, raw_image in images.read_raw(frame).items():
                yield ImageReference(name, frame, partial(develop_image, raw_image))

    image_count = sum(len(images.cameras_by_frame[frame]) for frame in frames)
    notes = [*images.notes, *images.describe_gaps()]
    readouts = {name: readout for name, readout in images.readouts.items() if name in images.camera_names}
    return CalibrationImageSource(images.camera_names, iter_image_references(), image_count, readouts, notes)
