"""Divide link bandwidth among cameras, and size their buffers within the kernel's USB memory limit."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from common.errors import PlenorigError
from drivers.genicam.configuration import RateError
from drivers.genicam.transport import CameraNodes

USB_BYTES_S = {"USB 3": 380e6, "USB 2": 40e6}
GIGABIT_BYTES_S = 125e6
ETHERNET_PAYLOAD_FRACTION = 0.92
"""The fraction of the link left for pixel data after packet headers and resends."""

USBFS_MEMORY = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
MIN_BUFFER_COUNT, MAX_BUFFER_COUNT = 4, 64


def _get_link_capacity(cameras: Sequence[CameraNodes]) -> float:
    """Return the shared link's capacity in bytes/s, assuming that its slowest camera limits it."""
    if cameras[0].info.bus != "GigE":
        return min(USB_BYTES_S[nodes.info.bus] for nodes in cameras)
    speeds = (nodes.get_float("DeviceLinkSpeed", 0) or GIGABIT_BYTES_S for nodes in cameras)
    return ETHERNET_PAYLOAD_FRACTION * min(speeds)


def allocate_bandwidth(cameras: Sequence[CameraNodes], rate_hz: float, link_mb_s: float | None) -> None:
    """Limit each camera to its fraction of its link. Raise `RateError` if `rate_hz` exceeds a link.

    Triggered cameras transmit simultaneously, so the limits must bound the peak rate, not just the mean.
    """
    links: dict[str, list[CameraNodes]] = defaultdict(list)
    for nodes in cameras:
        links[nodes.device.link].append(nodes)
    for link_cameras in links.values():
        capacity = link_mb_s * 1e6 if link_mb_s else _get_link_capacity(link_cameras)
        payloads = [nodes.get_integer("PayloadSize") for nodes in link_cameras]
        if (load := sum(payloads) * rate_hz) > capacity:
            names = ", ".join(nodes.name for nodes in link_cameras)
            cause = f"cameras {names} need {load / 1e6:.0f} MB/s on a link of {capacity / 1e6:.0f} MB/s"
            usb2 = ", ".join(nodes.name for nodes in link_cameras if nodes.info.bus == "USB 2")
            hint = f"move {usb2} from USB 2 to USB 3" if usb2 else "use a smaller region or more links"
            raise RateError(cause, capacity / sum(payloads), hint)
        for nodes, payload in zip(link_cameras, payloads, strict=True):
            nodes.try_write_node("DeviceLinkThroughputLimitMode", "On")
            if nodes.device.is_writable(limit := "DeviceLinkThroughputLimit"):
                nodes.write_node(limit, nodes.get_max_integer(limit, capacity * payload / sum(payloads)))


def read_usb_memory_limit_mb() -> int | None:
    """Return Linux's USB buffer memory limit, or None if there is none."""
    return (int(USBFS_MEMORY.read_text()) or None) if USBFS_MEMORY.exists() else None


def format_usb_memory_fix(required_mb: float = 0) -> str:
    return f"run: echo {max(1000, round(required_mb))} | sudo tee {USBFS_MEMORY}"


def compute_buffer_count(cameras: Sequence[CameraNodes], rate_hz: float) -> int:
    """Return the number of buffers per camera: one second of frames, limited by USB memory."""
    preferred = min(max(round(rate_hz), 2 * MIN_BUFFER_COUNT), MAX_BUFFER_COUNT)
    set_mb = sum(nodes.get_integer("PayloadSize") for nodes in cameras if nodes.info.bus != "GigE") / 2**20
    limit_mb = read_usb_memory_limit_mb()
    if not set_mb or limit_mb is None:
        return preferred
    max_count = int(0.9 * limit_mb / set_mb)
    if max_count < MIN_BUFFER_COUNT:
        raise PlenorigError(
            f"the cameras need {preferred * set_mb:.0f} MB of USB buffers, but Linux allows {limit_mb} MB; "
            + format_usb_memory_fix(1.2 * preferred * set_mb)
        )
    return min(preferred, max_count)
