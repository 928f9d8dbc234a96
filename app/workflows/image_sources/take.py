"""A take that Plenorig recorded."""

from pathlib import Path

import numpy as np

import calibration
import drivers
from app.workflows.image_sources.base import ImageSource, RawImage, create_positioned_layout, get_pixels
from calibration import Readout, Rig
from common.errors import PlenorigError
from common.images import Image
from recon.field import Grid
from recon.files import Hints, LoadResult
from recon.files.grids import find_enclosing_grid

TAKE_HEADER = "take.json"
NOTABLE_SKEW_US = 1000.0


def is_take(path: Path) -> bool:
    """Equals `drivers.is_take`, without importing the take reader."""
    return (path / TAKE_HEADER).is_file()


def get_readouts(source: "drivers.CameraArray | drivers.Take") -> dict[str, Readout]:
    """Return, by camera name, the device and the part of its sensor that its images show."""
    readouts = {}
    for camera in source.cameras:
        settings = source.actual[camera.name]
        region, flips = settings.get_sensor_region(camera.sensor_size), (settings.flip_x, settings.flip_y)
        readouts[camera.name] = Readout(camera.serial, region, settings.binning, flips)
    return readouts


class TakeSource(ImageSource):
    kind = "take"

    def __init__(self, take: "drivers.Take", hints: Hints) -> None:
        if hints.raw or hints.offset or hints.white_balance or hints.black_level is not None:
            raise PlenorigError(
                f"{take.path} is a take, which records its own format and timing; "
                "omit --raw, --black-level, --white-balance and --offset"
            )
        super().__init__(
            take.path, hints, take.names, {frame: take.get_cameras(frame) for frame in take.frames}
        )
        self.take = take

    @property
    def is_raw(self) -> bool:
        return True

    @property
    def files(self) -> frozenset[Path]:
        """Its header and index. `Source.require_safe_from` protects the frames without listing them."""
        return frozenset({self.path / TAKE_HEADER, self.path / "index.jsonl"})

    @property
    def readouts(self) -> dict[str, Readout]:
        return get_readouts(self.take)

    def _load_images(self, frame: int) -> dict[str, Image]:
        return {name: get_pixels(raw_image) for name, raw_image in self.read_raw(frame).items()}

    def read_raw(self, frame: int) -> dict[str, RawImage]:
        self.require_frame(frame)
        return dict(self.take.read(frame, self.camera_names).frames)

    def find_bayer_problem(self, frame: int) -> None:
        return None

    def load_rig(self) -> Rig | None:
        return (
            None
            if self.take.rig is None
            else calibration.from_document(self.take.rig, self.path / TAKE_HEADER)
        )

    def describe_gaps(self) -> list[str]:
        notes = [f"In the take, {loss}." for loss in self.take.losses()]
        if (skew_us := self.take.skew_us) > NOTABLE_SKEW_US:
            return [
                f"Exposures of one set are up to {skew_us / 1e3:.1f} ms apart, so the board must be still.",
                *notes,
            ]
        return notes

    def describe_frame(self, frame: int) -> list[str]:
        if (skew_us := self.take.get_skew_us(frame)) > NOTABLE_SKEW_US:
            return [f"The cameras exposed up to {skew_us / 1e3:.1f} ms apart, so moving things will smear."]
        return []

    def select_board_frames(self, max_count: int) -> list[int]:
        """Spread evenly over the take."""
        spans = np.array_split(list(self.cameras_by_frame), min(max_count, len(self.cameras_by_frame)))
        return [int(span[len(span) // 2]) for span in spans]

    def arrange_cameras(self, frame: int, grid: Grid | None) -> LoadResult:
        cameras = [camera for camera in self.take.cameras if camera.name in self.cameras_by_frame[frame]]
        positions = {camera.name: camera.position for camera in cameras if camera.position}
        if len(positions) < len(cameras):
            return super().arrange_cameras(frame, grid)
        return create_positioned_layout(positions, find_enclosing_grid(np.array([*positions.values()])))
