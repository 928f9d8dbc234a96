"""A simulated camera array, with its layouts and fault injection."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.board import BoardSpec
from common.colour import linear_to_srgb
from common.errors import PlenorigError, require_within
from common.images import Image
from drivers.array import CameraArray, FramePacer
from drivers.frames import CameraHealth, CameraInfo, Frame, FrameSet
from drivers.settings import ArraySettings
from drivers.synchronization import GIGE_MAX_FRAME_ID, LATCH_INTERVAL_NS, CameraClock, FrameMatcher
from drivers.virtual import diorama
from drivers.virtual.optics import (
    BLACK_LEVEL,
    Camera,
    Rays,
    Sensor,
    Subject,
    create_rotation_matrix,
    resolve_settings,
)
from drivers.virtual.scene import Board, BoardPose, FlatField, sample_board_poses

Position = tuple[float, float]
"""Column and row, in grid steps."""

LAYOUTS: dict[str, tuple[Position, ...]] = {
    "five": ((1, 0), (6, 1), (3, 3), (0, 5), (5, 6)),
    "3x3": tuple((column, row) for row in (0, 3, 6) for column in (0, 3, 6)),
    "corners": ((0, 0), (6, 0), (0, 6), (6, 6)),
    "rail": tuple((column, 0) for column in (0, 3, 6, 9, 12)),
}
SOFTWARE_TRIGGER_NS = 2_000_000
"""The latency of one software trigger on a real camera."""


@dataclass(frozen=True)
class Layout:
    positions: tuple[Position, ...]
    mm_per_step: float

    @classmethod
    def parse_positions(cls, layout: str | Sequence[Sequence[float]], mm_per_step: float) -> "Layout":
        """Create a layout from a name in `LAYOUTS` or a list of (column, row) positions."""
        if isinstance(layout, str) and layout not in LAYOUTS:
            raise PlenorigError(f"the layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
        raw_positions = LAYOUTS[layout] if isinstance(layout, str) else layout
        positions = tuple((float(column), float(row)) for column, row in raw_positions)
        is_valid = all(isfinite(value) and value >= 0 for position in positions for value in position)
        if not positions or not is_valid or len(set(positions)) < len(positions):
            raise PlenorigError("a layout needs distinct (column, row) positions, counted from 0")
        return cls(positions, mm_per_step)

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of the smallest grid that holds every camera."""
        columns, rows = zip(*self.positions, strict=True)
        return ceil(max(rows)) + 1, ceil(max(columns)) + 1

    def get_position_mm(self, position: Sequence[float]) -> tuple[float, float, float]:
        """Convert a grid position to world coordinates, whose origin is the centre of the grid."""
        rows, columns = self.grid
        column, row = position
        return (column - (columns - 1) / 2) * self.mm_per_step, (row - (rows - 1) / 2) * self.mm_per_step, 0.0


@dataclass(frozen=True)
class Faults:
    """Faults to inject. The first three fields are probabilities per frame and camera."""

    drop: float = 0.0
    missed_trigger: float = 0.0
    corrupt: float = 0.0
    drift_ppm: float = 0.0
    """Maximum magnitude of each camera's clock drift."""
    first_id: int = 1
    """IDs wrap from 65535 to 1, so 65500 wraps within two seconds."""
    latch_noise_us: float = 0.0
    """Standard deviation of each clock latch."""

    def __post_init__(self) -> None:
        require_within("a fault probability", (self.drop, self.missed_trigger, self.corrupt), 0, 1)
        require_within("drift_ppm and latch_noise_us", (self.drift_ppm, self.latch_noise_us), 0, 100_000)


class CameraElectronics:
    """A virtual camera's frame counter and clock, since power-on."""

    def __init__(self, faults: Faults, rng: np.random.Generator) -> None:
        self._rng = rng
        self._exposure_count = faults.first_id - 1
        self._epoch_ns = int(rng.integers(10**12))
        self._drift = rng.uniform(-1, 1) * faults.drift_ppm * 1e-6
        self._latch_noise_ns = faults.latch_noise_us * 1e3
        self._latched_ns: int | None = None
        self.clock = CameraClock()
        """The driver's estimate of this camera's clock."""

    def increment_frame_id(self) -> int:
        self._exposure_count += 1
        return (self._exposure_count - 1) % GIGE_MAX_FRAME_ID + 1

    def read_timestamp_ns(self, true_ns: int) -> int:
        """Return the camera's time at `true_ns`, latching its clock once a second as the real driver does."""
        camera_ns = self._epoch_ns + true_ns + round(true_ns * self._drift)
        if self._latched_ns is None or true_ns - self._latched_ns >= LATCH_INTERVAL_NS:
            self._latched_ns = true_ns
            self.clock.add_latch_sample(camera_ns, true_ns + round(self._rng.normal(0, self._latch_noise_ns)))
        return camera_ns


class VirtualArray(CameraArray):
    """Simulated imperfect cameras that image a diorama, a calibration board or a flat field.

    Time is simulated: it starts at 0 and each trigger adds one period. The same seed and call sequence give
    identical pixels and timestamps.
    """

    kind = "virtual"
    depth_range_mm = diorama.MIN_DEPTH_MM, diorama.MAX_DEPTH_MM

    def __init__(
        self,
        layout: str | Sequence[Sequence[float]] = "five",
        *,
        size: tuple[int, int] = (640, 480),
        seed: int = 0,
        mm_per_step: float = 12.0,
        settings: ArraySettings | None = None,
        faults: Faults | None = None,
        realtime: bool = False,
    ) -> None:
        """`layout` is a name in `LAYOUTS` or (column, row) positions. `size` is (width, height).

        With `realtime`, reads are paced to the frame rate; otherwise they return as soon as a set is
        rendered.
        """
        self.layout = Layout.parse_positions(layout, mm_per_step)
        self.seed, self.realtime = seed, realtime
        self.cameras = tuple(
            CameraInfo(f"cam{index}", f"V{seed:03}{index:03}", "Virtual camera", size, position)
            for index, position in enumerate(self.layout.positions)
        )
        self._rng = np.random.default_rng(seed)
        self.truth = {
            name: Camera.create_perturbed(size, self.layout.get_position_mm(position), self._rng)
            for name, position in zip(self.names, self.layout.positions, strict=True)
        }
        """Full-sensor ground-truth parameters by camera name. For evaluation, never for calibration."""
        self.time_ns = 0
        """The time of the next trigger."""
        self._subject: Subject | None = None
        self._sensors: dict[str, Sensor] = {}
        self._electronics: dict[str, CameraElectronics] = {}
        self._matcher, self._pacer = FrameMatcher(self.names), FramePacer()
        self.inject_faults(faults or Faults())
        self.apply(settings or ArraySettings())

    # Subjects and ground truth

    def show_scene(self) -> None:
        self._subject = None

    def show_board(self, board: BoardSpec, pose: BoardPose) -> None:
        self._subject = Board(board, pose)

    def show_flat(self, level: float = 0.6) -> None:
        self._subject = FlatField(level)

    def board_poses(self, board: BoardSpec, count: int = 15) -> list[BoardPose]:
        """Return `count` well-conditioned calibration poses, with `board` fully visible to every camera."""
        return sample_board_poses(board, list(self.truth.values()), count, self.seed)

    def ideal_camera(self, position: Sequence[float]) -> Camera:
        """Return the ideal camera at `position`, a (column, row) of the nominal grid."""
        return Camera.ideal(self.cameras[0].sensor_size, self.layout.get_position_mm(position))

    def true_view(self, camera: Camera, time_s: float = 0.0) -> Image:
        """Render 8-bit sRGB without mosaic, noise, gain or vignetting. Pass a set's `time_s` to match it."""
        linear_image = (self._subject or diorama.build_diorama()).render_at_time(Rays(camera), time_s)
        return np.asarray(np.rint(255 * linear_to_srgb(linear_image)), np.uint8)

    # Fault injection

    def bump(self, name: str, degrees: Sequence[float] = (0.0, 0.1, 0.0)) -> None:
        """Rotate camera `name` by `degrees`, a rotation vector in its own axes."""
        camera = self.truth[self._validate_camera_name(name)]
        self.truth[name] = replace(camera, rotation=create_rotation_matrix(degrees) @ camera.rotation)

    def inject_faults(self, faults: Faults) -> None:
        """Power-cycle every camera and apply `faults`."""
        self._faults = faults
        for name in self.names:
            self.plug(name)

    def unplug(self, name: str) -> None:
        self._electronics.pop(self._validate_camera_name(name), None)
        self._matcher.mark_unplugged(name)

    def plug(self, name: str) -> None:
        """Reconnect camera `name` with a new clock and frame counter, as after a power cycle."""
        self._electronics[self._validate_camera_name(name)] = CameraElectronics(self._faults, self._rng)
        self._matcher.mark_restarted(name)

    def _validate_camera_name(self, name: str) -> str:
        if name not in self.truth:
            raise PlenorigError(f"there is no camera {name}; the array has {', '.join(self.names)}")
        return name

    # The array interface

    def health(self) -> dict[str, CameraHealth]:
        return self._matcher.get_health()

    def _apply(self, settings: ArraySettings) -> None:
        actual = {
            info.name: resolve_settings(info.name, info.sensor_size, settings.of(info.name))
            for info in self.cameras
        }
        for name, camera in actual.items():
            settings.require_exposure_fits(name, camera.exposure_us)
        if self.time_ns:  # The next trigger follows the last by the new period.
            self.time_ns += round(1e9 / settings.rate_hz) - round(1e9 / self.rate_hz)
        self.actual, self.rate_hz = actual, settings.rate_hz

    def _start(self) -> None:
        self._matcher = FrameMatcher(self.names)
        for name in self.names:
            if name not in self._electronics:
                self._matcher.mark_unplugged(name)

    def _read(self, timeout_s: float) -> FrameSet | None:
        deadline = time.monotonic() + timeout_s
        period_s = 1 / self.rate_hz
        while not self.realtime or self._pacer.wait_for_tick(period_s, max(deadline - time.monotonic(), 0)):
            self._simulate_trigger()
            if (frames := self._matcher.pop_set()) or time.monotonic() > deadline:
                return frames
        return None

    def _simulate_trigger(self) -> None:
        matcher, faults, sync = self._matcher, self._faults, self.settings.sync
        matcher.update_settings(sync, self.rate_hz, self.actual)
        period_ns = round(1e9 / self.rate_hz)
        stagger_ns = min(SOFTWARE_TRIGGER_NS, period_ns // (2 * len(self.cameras))) * (sync == "software")
        samples = self._rng.random((len(self.cameras), 3))
        for index, name in enumerate(self.names):
            missed, dropped, corrupt = samples[index] < (faults.missed_trigger, faults.drop, faults.corrupt)
            if (electronics := self._electronics.get(name)) and not missed:
                frame_id, true_ns = electronics.increment_frame_id(), self.time_ns + index * stagger_ns
                timestamp_ns = electronics.read_timestamp_ns(true_ns)
                if corrupt:
                    matcher.push_incomplete(name, true_ns)
                elif not dropped:
                    settings, time_ns = self.actual[name], electronics.clock.convert_to_array_ns(timestamp_ns)
                    pixels, pixel_format = self._expose_camera(name, true_ns), str(settings.pixel_format)
                    metadata = frame_id, timestamp_ns, time_ns
                    frame = Frame(pixels, pixel_format, *metadata, BLACK_LEVEL, settings.white_balance)
                    matcher.push_frame(name, frame)
            matcher.set_watermark(name, self.time_ns + period_ns)
        self.time_ns += period_ns

    def _expose_camera(self, name: str, true_ns: int) -> NDArray[Any]:
        settings, camera, sensor = self.actual[name], self.truth[name], self._sensors.get(name)
        configuration = settings.geometry, settings.pixel_format
        if not sensor or sensor.camera is not camera or sensor.configuration != configuration:
            sensor = self._sensors[name] = Sensor(camera, settings)
        subject = self._subject or diorama.build_diorama()
        return sensor.expose_frame(subject, true_ns / 1e9, settings, self._rng)
