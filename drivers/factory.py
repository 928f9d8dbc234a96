"""Open an array by name. Vendor libraries are loaded, and cameras enumerated, only on request."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from common.errors import PlenorigError
from drivers.array import CameraArray
from drivers.genicam.aravis import AravisTransport
from drivers.genicam.array import GenICamArray
from drivers.genicam.spinnaker import SpinnakerTransport
from drivers.genicam.transport import DeviceInfo, Transport
from drivers.replay import ReplayArray
from drivers.settings import ArraySettings
from drivers.take import is_take, open_take
from drivers.virtual.array import VirtualArray

ARRAY_KINDS = "virtual", "flir", "aravis"


def _create_transport(kind: str) -> Transport:
    if kind not in ("flir", "aravis"):
        raise PlenorigError(f"the array must be {', '.join(ARRAY_KINDS)} or a take's directory, not {kind!r}")
    return SpinnakerTransport() if kind == "flir" else AravisTransport()


def find_cameras(kind: str) -> list[DeviceInfo]:
    """List the connected "flir" or "aravis" cameras, sorted by serial number, without opening them."""
    with closing(_create_transport(kind)) as transport:
        return sorted(transport.find_devices(), key=lambda camera: camera.serial)


def open_array(
    kind: str,
    serials: Sequence[str] | None = None,
    settings: ArraySettings | None = None,
    *,
    fit_rate: bool | None = None,
    layout: str | None = None,
) -> CameraArray:
    """Open `kind`: one of `ARRAY_KINDS`, or a take's path. Virtual and replayed arrays run in real time.

    `serials` selects and orders real cameras; the default is all. `fit_rate` lowers an unachievable rate
    instead of raising `PlenorigError`, and defaults to true if `settings` is None. `layout` applies only to
    the virtual array.
    """
    if layout and kind != "virtual":
        raise PlenorigError("a layout applies only to the virtual array; real cameras are calibrated")
    if kind != "virtual" and (kind in ARRAY_KINDS or not is_take(Path(kind))):
        fit_rate = settings is None if fit_rate is None else fit_rate
        return GenICamArray(_create_transport(kind), serials, settings, fit_rate=fit_rate)
    if serials:
        raise PlenorigError("serial numbers choose among real cameras; add --array flir or --array aravis")
    if kind == "virtual":
        return VirtualArray(layout or "five", settings=settings, realtime=True)
    array = ReplayArray(open_take(kind), realtime=True)
    array.apply(settings or array.settings)
    return array
