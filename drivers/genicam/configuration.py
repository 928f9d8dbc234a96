"""Configure a camera's image format, exposure and rate, in the order that its access rules require."""

from contextlib import suppress

from common.errors import PlenorigError
from drivers.genicam.transport import CameraNodes, DeviceError
from drivers.settings import PIXEL_FORMATS, CameraSettings

EXPOSURE_STEP_US, GAIN_STEP_DB = 50.0, 0.3
"""Upper bounds on quantization: exposure is rounded to line periods, and gain to amplifier steps."""


class RateError(PlenorigError):
    """The requested rate exceeds the capacity of a camera or a link."""

    def __init__(self, cause: str, achievable_hz: float, hint: str) -> None:
        self.achievable_hz = int(achievable_hz * 10) / 10
        super().__init__(f"{cause}; lower the rate to {self.achievable_hz:g} sets a second, or {hint}")


def reset_camera(nodes: CameraNodes) -> None:
    """Stop acquisition and load defaults: settings persist, and a crash can leave a camera streaming."""
    with suppress(DeviceError):  # Some cameras reject AcquisitionStop when idle.
        nodes.try_command("AcquisitionStop")
    nodes.try_write_node("TLParamsLocked", 0)
    if nodes.try_write_node("UserSetSelector", "Default"):
        nodes.try_command("UserSetLoad")
    for trigger in ("AcquisitionStart", "FrameStart"):
        if nodes.try_write_node("TriggerSelector", trigger):
            nodes.write_node("TriggerMode", "Off")


def set_image_format(nodes: CameraNodes, settings: CameraSettings) -> None:
    for axis in ("Vertical", "Horizontal"):  # On older cameras, horizontal binning follows vertical.
        nodes.write_node(f"Binning{axis}", settings.binning, implicit_value=1)
        nodes.try_write_node(f"Binning{axis}Mode", "Average")
    nodes.write_node("ReverseX", settings.flip_x, implicit_value=False)
    nodes.write_node("ReverseY", settings.flip_y, implicit_value=False)
    nodes.write_node("PixelFormat", _select_pixel_format(nodes, settings.pixel_format))
    for offset in ("OffsetX", "OffsetY"):
        nodes.write_node(offset, 0, implicit_value=0)
    region = settings.region or (0, 0, _get_max_size(nodes, "Width"), _get_max_size(nodes, "Height"))
    left, top, width, height = region
    nodes.write_node("Width", width)
    nodes.write_node("Height", height)
    nodes.write_node("OffsetX", left, implicit_value=0)
    nodes.write_node("OffsetY", top, implicit_value=0)


def _get_max_size(nodes: CameraNodes, node: str) -> int:
    maximum = nodes.device.get_limits(node)[1]
    return nodes.get_max_integer(node, maximum - maximum % 2)


def _select_pixel_format(nodes: CameraNodes, requested: str | None) -> str:
    """Return the format to set. Flips change the Bayer order, so any order maps to the available one."""
    available = [name for name in nodes.device.get_entries("PixelFormat") if name in PIXEL_FORMATS]
    if requested and (requested in available or requested.startswith("Mono")):
        return requested
    bits = requested[7:] if requested else "8"
    bayer_formats = [name for name in available if name.startswith("Bayer") and name[7:] == bits]
    current, colour_filter = nodes.get_value("PixelFormat"), nodes.get_value("PixelColorFilter", "")
    for candidate in (current, f"{colour_filter}{bits}", *bayer_formats):
        if candidate in bayer_formats:
            return str(candidate)
    return requested or "Mono8"


def disable_image_processing(nodes: CameraNodes) -> None:
    """Disable automatic controls and in-camera adjustments, so that frames are linear sensor data."""
    for auto_node in ("ExposureAuto", "GainAuto", "BalanceWhiteAuto", "pgrExposureCompensationAuto"):
        nodes.try_write_node(auto_node, "Off")
    nodes.try_write_node("ExposureMode", "Timed")
    nodes.try_write_node(nodes.find_node("GammaEnable", "GammaEnabled"), False)
    nodes.try_write_node(nodes.find_node("SharpeningEnable", "SharpnessEnabled"), False)
    for colour in ("Red", "Blue"):  # Raw development applies white balance, reversibly.
        if nodes.try_write_node("BalanceRatioSelector", colour):
            nodes.try_write_node("BalanceRatio", 1.0)


def set_exposure(nodes: CameraNodes, settings: CameraSettings) -> None:
    """Set exposure and gain. Safe while streaming."""
    nodes.write_node(_find_exposure_node(nodes), float(settings.exposure_us), tolerance=EXPOSURE_STEP_US)
    nodes.write_node("Gain", float(settings.gain_db), implicit_value=0.0, tolerance=GAIN_STEP_DB)


def _find_exposure_node(nodes: CameraNodes) -> str:
    return nodes.find_node("ExposureTime", "ExposureTimeAbs")


def set_rate_limit_enabled(nodes: CameraNodes, enabled: bool) -> None:
    """Toggle the rate limit. Rate and exposure bound each other, so disable it to set the exposure."""
    enable_node = nodes.find_node("AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled")
    nodes.try_write_node(enable_node, enabled)
    nodes.try_write_node("AcquisitionFrameRateAuto", "Off")


def set_rate(nodes: CameraNodes, rate_hz: float, *, free_running: bool) -> float:
    """Return the resulting rate. Raise `RateError` if the camera cannot reach `rate_hz`."""
    set_rate_limit_enabled(nodes, True)
    if nodes.device.is_readable("AcquisitionFrameRate"):
        _validate_rate(nodes, rate_hz, nodes.device.get_limits("AcquisitionFrameRate")[1])
    if not free_running:
        set_rate_limit_enabled(nodes, False)
        return rate_hz
    nodes.write_node("AcquisitionFrameRate", float(rate_hz))
    return get_resulting_rate(nodes, rate_hz)


def get_resulting_rate(nodes: CameraNodes, rate_hz: float) -> float:
    """Return a free-running camera's rate. Raise `RateError` if exposure or link hold it below `rate_hz`."""
    resulting_hz = nodes.get_float(nodes.find_node("AcquisitionResultingFrameRate", "AcquisitionFrameRate"))
    _validate_rate(nodes, 0.99 * rate_hz, resulting_hz)
    return resulting_hz


def _validate_rate(nodes: CameraNodes, rate_hz: float, max_rate_hz: float) -> None:
    if rate_hz > max_rate_hz:
        cause = f"camera {nodes.name} cannot reach the requested rate"
        raise RateError(cause, max_rate_hz, "use a shorter exposure or a smaller region")


def enable_chunks(nodes: CameraNodes) -> None:
    """Enable chunk data, so that each frame carries the camera's own counter and timestamp."""
    if not (nodes.device.reads_chunks and nodes.try_write_node("ChunkModeActive", True)):
        return
    counter = "FrameID" if "FrameID" in nodes.device.get_entries("ChunkSelector") else "FrameCounter"
    for chunk in (counter, "Timestamp"):
        nodes.write_node("ChunkSelector", chunk)
        nodes.write_node("ChunkEnable", True)


def read_settings(nodes: CameraNodes, requested: CameraSettings) -> CameraSettings:
    left, top = nodes.get_integer("OffsetX", 0), nodes.get_integer("OffsetY", 0)
    return CameraSettings(
        exposure_us=nodes.get_float(_find_exposure_node(nodes)),
        gain_db=nodes.get_float("Gain", 0.0),
        white_balance=requested.white_balance,
        region=(left, top, nodes.get_integer("Width"), nodes.get_integer("Height")),
        binning=nodes.get_integer("BinningVertical", 1),
        flip_x=bool(nodes.get_value("ReverseX", False)),
        flip_y=bool(nodes.get_value("ReverseY", False)),
        pixel_format=str(nodes.get_value("PixelFormat")),
    )
