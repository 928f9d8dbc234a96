"""Capture settings: exposure and geometry per camera; rate and synchronization per array."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

import lazy_loader

from common.errors import PlenorigError, require_within
from common.storage import read_document, write_document

if TYPE_CHECKING:
    import pydantic
else:
    pydantic = lazy_loader.load("pydantic")

Sync = Literal["wired", "external", "software", "ptp"]
SYNC_MODES: tuple[Sync, ...] = get_args(Sync)

Region = tuple[int, int, int, int]
"""(left, top, width, height), in image pixels after binning and flips."""

PIXEL_FORMATS = tuple(
    f"{layout}{bits}" for bits in (8, 16) for layout in ("Mono", "BayerRG", "BayerGR", "BayerGB", "BayerBG")
)


def require_white_balance(gains: tuple[float, float]) -> None:
    require_within("white balance gains", gains, 0.01, 100)


def require_rate(rate_hz: float) -> None:
    require_within("the rate", rate_hz, 0.001, 100_000, "sets a second")


@dataclass(frozen=True)
class CameraSettings:
    exposure_us: float = 10_000.0
    gain_db: float = 0.0
    white_balance: tuple[float, float] = (1.0, 1.0)
    """Gains of red and blue, with green at 1."""
    region: Region | None = None
    """None selects the full sensor."""
    binning: int = 1
    flip_x: bool = False
    flip_y: bool = False
    pixel_format: str | None = None
    """One of `PIXEL_FORMATS`. None selects the sensor's native 8-bit raw format."""

    def __post_init__(self) -> None:
        require_within("the exposure", self.exposure_us, 0.01, 1e9, "µs")
        require_within("the gain", self.gain_db, -100, 100, "dB")
        require_white_balance(self.white_balance)
        require_within("binning", self.binning, 1, 64)
        require_within("region values", self.region or (), 0, 2**16)
        if self.pixel_format not in (None, *PIXEL_FORMATS):
            formats = ", ".join(PIXEL_FORMATS)
            raise PlenorigError(f"the pixel format must be one of {formats}, not {self.pixel_format!r}")
        if self.region and (0 in self.region[2:] or any(n % 2 for n in self.region)):
            raise PlenorigError(
                f"the region {self.region} must be left, top, width and height as even numbers, "
                "which preserve the Bayer pattern"
            )

    @property
    def frame_bytes(self) -> int:
        """The size of one frame. Valid only for read-back settings, which have a region and a format."""
        _, _, width, height = self.region or (0, 0, 0, 0)
        return width * height * (2 if str(self.pixel_format).endswith("16") else 1)

    def get_sensor_region(self, sensor_size: tuple[int, int]) -> Region:
        """Return `region` in sensor pixels, before binning and flips."""
        columns, rows = (length // self.binning for length in sensor_size)
        left, top, width, height = self.region or (0, 0, columns, rows)
        left = columns - left - width if self.flip_x else left
        top = rows - top - height if self.flip_y else top
        return left * self.binning, top * self.binning, width * self.binning, height * self.binning

    @property
    def geometry(self) -> tuple[Region | None, int, bool, bool]:
        """The settings that change the projection, and so determine whether a rig applies."""
        return self.region, self.binning, self.flip_x, self.flip_y


@dataclass(frozen=True)
class Wiring:
    """Trigger line configuration. None selects the camera family's preset."""

    output_line: str | None = None
    input_line: str | None = None
    supply_3v3: bool | None = None
    """Whether the primary powers the pull-up resistor from Line2."""
    edge: Literal["RisingEdge", "FallingEdge"] = "RisingEdge"
    invert_output: bool = False


Section = TypeVar("Section", CameraSettings, Wiring)


@dataclass(frozen=True)
class ArraySettings:
    rate_hz: float = 30.0
    """Sets per second. With an external trigger, the generator's maximum rate."""
    sync: Sync = "wired"
    primary: str | None = None
    """The camera that drives the trigger wire. None selects the first."""
    link_mb_s: float | None = None
    """The capacity of one shared link. None derives it from the cameras' connection."""
    wiring: Wiring = Wiring()
    camera: CameraSettings = CameraSettings()
    """The settings of every camera, before `overrides`."""
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By camera name: fields of `CameraSettings` or `Wiring`, and their values."""

    def __post_init__(self) -> None:
        require_rate(self.rate_hz)
        if self.link_mb_s is not None:
            require_within("link_mb_s", self.link_mb_s, 0.001, 1e6, "MB/s")
        if self.sync not in SYNC_MODES:
            raise PlenorigError(f"sync must be one of {', '.join(SYNC_MODES)}, not {self.sync!r}")
        validated = {}
        for name, values in self.overrides.items():
            _validate_keys(values, f"camera {name}", vars(self.camera) | vars(self.wiring))
            parsed = vars(self.of(name)) | vars(self.get_wiring(name))
            validated[name] = {key: parsed[key] for key in values}
        object.__setattr__(self, "overrides", validated)

    def of(self, name: str) -> CameraSettings:
        return self._apply_overrides(self.camera, name)

    def get_wiring(self, name: str) -> Wiring:
        return self._apply_overrides(self.wiring, name)

    def _apply_overrides(self, defaults: Section, name: str) -> Section:
        values = {key: value for key, value in self.overrides.get(name, {}).items() if hasattr(defaults, key)}
        return parse(type(defaults), asdict(defaults) | values, f"camera {name}") if values else defaults

    def changed(self, camera: str | None = None, /, **values: Any) -> "ArraySettings":
        """Return a copy with `values` set for `camera`, or for all cameras, replacing their overrides."""
        if camera is not None:
            camera_overrides = {**self.overrides.get(camera, {}), **values}
            return replace(self, overrides={**self.overrides, camera: camera_overrides})
        document = asdict(self)
        sections = document, document["camera"], document["wiring"]
        section_by_key = {key: part for part in sections for key in part if not isinstance(part[key], dict)}
        _validate_keys(values, "settings", section_by_key)
        for key, value in values.items():
            section_by_key[key][key] = value
        document["overrides"] = {
            name: remaining
            for name, camera_overrides in document["overrides"].items()
            if (remaining := {key: value for key, value in camera_overrides.items() if key not in values})
        }
        return parse(ArraySettings, document, "settings")

    def require_exposure_fits(self, name: str, exposure_us: float) -> None:
        if exposure_us * self.rate_hz > 1e6:
            raise PlenorigError(
                f"camera {name}: an exposure of {exposure_us / 1e3:g} ms does not fit {self.rate_hz:g} sets "
                "a second; shorten it or lower the rate"
            )

    def require_cameras(self, names: Sequence[str]) -> None:
        for name in (*self.overrides, self.primary or names[0]):
            if name not in names:
                raise PlenorigError(f"the settings name camera {name}, but the array has {', '.join(names)}")


def _validate_keys(values: Mapping[str, Any], source: str, valid_keys: Collection[str]) -> None:
    for key in values:
        if key not in valid_keys:
            raise PlenorigError(f"{source}: there is no setting {key!r}; choose from {', '.join(valid_keys)}")


@cache
def _build_validator(kind: Any) -> Callable[[object], Any]:
    return pydantic.TypeAdapter(kind).validate_python


def parse[Parsed](kind: type[Parsed], document: object, source: str) -> Parsed:
    """Validate the JSON value `document` as the dataclass `kind`. `source` prefixes error messages."""
    try:
        return cast(Parsed, _build_validator(cast(Hashable, kind))(document))
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        raise PlenorigError(f"{source}: {'.'.join(map(str, detail['loc']))}: {detail['msg']}") from error
    except PlenorigError as error:
        raise PlenorigError(f"{source}: {error}") from error


def save_settings(settings: ArraySettings, path: Path, *, overwrite: bool = False) -> None:
    write_document(path, "settings", 1, asdict(settings), overwrite=overwrite)


def load_settings(path: Path) -> ArraySettings:
    """Load settings. Omitted keys get their defaults; an unknown key raises `PlenorigError`."""
    document = read_document(path, "settings", 1)
    del document["format"], document["version"]
    settings = parse(ArraySettings, document, str(path))
    _validate_keys(document, str(path), vars(settings))
    _validate_keys(document.get("camera", {}), str(path), vars(settings.camera))
    _validate_keys(document.get("wiring", {}), str(path), vars(settings.wiring))
    return settings
