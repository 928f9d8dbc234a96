"""The transport over Aravis 0.8, which drives GigE Vision and USB3 Vision cameras without a vendor's SDK."""

import importlib
import socket
import struct
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from common.errors import PlenorigError
from drivers.frames import Frame
from drivers.genicam.transport import (
    ACTION_KEY,
    Device,
    DeviceError,
    DeviceInfo,
    GrabResult,
    Transport,
    Value,
)

INSTALL_HINT = (
    "run: sudo apt-get install gir1.2-aravis-0.8 libgirepository1.0-dev libcairo2-dev pkg-config "
    "gcc python3-dev && pip install 'PyGObject<3.51'"
)
CONTROL_PORT = 3956

# The Pixel Format Naming Convention's codes.
_PIXEL_FORMATS_BY_CODE = {0x01080001: "Mono8", 0x01100007: "Mono16"} | {
    first_code + index: f"Bayer{order}{bits}"
    for bits, first_code in ((8, 0x01080008), (16, 0x0110002E))
    for index, order in enumerate(("GR", "RG", "GB", "BG"))
}


@cache
def import_aravis() -> tuple[Any, Any]:
    """Import and return the Aravis and GLib modules."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The binding uses deprecated import hooks.
            importlib.import_module("gi").require_version("Aravis", "0.8")
            aravis, glib = (importlib.import_module(f"gi.repository.{name}") for name in ("Aravis", "GLib"))
    except (ImportError, ValueError) as error:
        raise PlenorigError(f"Aravis cannot be imported ({error}); {INSTALL_HINT}") from error
    return aravis, glib


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except import_aravis()[1].Error as error:
        raise DeviceError(error.message) from None


def encode_action_packet(ptp_time_ns: int) -> bytes:
    """Encode a scheduled, unacknowledged GigE Vision ACTION_CMD. Aravis 0.8 has no API for it."""
    body = struct.pack(">IIIQ", ACTION_KEY, ACTION_KEY, ACTION_KEY, ptp_time_ns)
    return struct.pack(">BBHHH", 0x42, 0x80, 0x0100, len(body), 1) + body


class AravisDevice(Device):
    def __init__(self, camera: Any) -> None:
        self._aravis, _ = import_aravis()
        self._camera, self._device = camera, camera.get_device()
        self._stream: Any = None
        self.link, self.address = "USB", None
        if camera.is_gv_device():
            self.link = self._device.get_interface_address().get_address().to_string()
            self.address = self._device.get_device_address().get_address().to_string()

    def _has_access_mode(self, name: str, mode: Any) -> bool:
        node = self._device.get_feature(name)
        if node is None or not (node.is_implemented() and node.is_available()):
            return False
        return node.get_actual_access_mode() in (mode, self._aravis.GcAccessMode.RW)

    def _get_node_type(self, name: str) -> str:
        """Return the type name in Aravis's accessors. Enumerations are also integers, so they go first."""
        aravis, node = self._aravis, self._device.get_feature(name)
        if isinstance(node, aravis.GcEnumeration | aravis.GcString):
            return "string"
        if isinstance(node, aravis.GcBoolean):
            return "boolean"
        return "integer" if isinstance(node, aravis.GcInteger) else "float"

    @_translate_errors()
    def is_readable(self, node: str) -> bool:
        return self._has_access_mode(node, self._aravis.GcAccessMode.RO)

    @_translate_errors()
    def is_writable(self, node: str) -> bool:
        return (
            self._has_access_mode(node, self._aravis.GcAccessMode.WO)
            and not self._device.get_feature(node).is_locked()
        )

    @_translate_errors()
    def get_value(self, node: str) -> Value:
        value: Value = getattr(self._device, f"get_{self._get_node_type(node)}_feature_value")(node)
        return value

    @_translate_errors()
    def set_value(self, node: str, value: Value) -> None:
        getattr(self._device, f"set_{self._get_node_type(node)}_feature_value")(node, value)

    @_translate_errors()
    def get_limits(self, node: str) -> tuple[float, float, int]:
        node_type = self._get_node_type(node)
        low, high = getattr(self._device, f"get_{node_type}_feature_bounds")(node)
        step = max(self._device.get_integer_feature_increment(node), 1) if node_type == "integer" else 0
        return low, high, step

    @_translate_errors()
    def get_entries(self, node: str) -> list[str]:
        return list(self._device.dup_available_enumeration_feature_values_as_strings(node))

    @_translate_errors()
    def execute_command(self, node: str) -> None:
        self._device.execute_command(node)

    @_translate_errors()
    def optimize_packet_size(self) -> None:
        self._camera.gv_auto_packet_size()

    @_translate_errors()
    def start_acquisition(self, buffer_count: int) -> None:
        if self.address:  # Packet sockets need privileges and receive all traffic on the interface.
            self._camera.gv_set_stream_options(self._aravis.GvStreamOption.PACKET_SOCKET_DISABLED)
        stream, payload = self._camera.create_stream(None, None), self._camera.get_payload()
        if self.address:  # Buffer complete frames while the receiving thread is descheduled.
            stream.set_property("socket-buffer", self._aravis.GvStreamSocketBuffer.FIXED)
            stream.set_property("socket-buffer-size", max(4 * payload, 2**20))
        for _ in range(buffer_count):
            stream.push_buffer(self._aravis.Buffer.new_allocate(payload))
        self._set_parameter_lock(1)
        self._camera.start_acquisition()
        self._stream = stream

    def _set_parameter_lock(self, locked: int) -> None:
        if self.is_writable("TLParamsLocked"):
            self.set_value("TLParamsLocked", locked)

    def grab_frame(self, timeout_s: float) -> GrabResult | None:
        buffer = self._stream.timeout_pop_buffer(round(timeout_s * 1e6))
        if buffer is None:
            return None
        try:
            if buffer.get_status() != self._aravis.BufferStatus.SUCCESS:
                return GrabResult(None, time.perf_counter_ns())
            # Convert the first packet's wall-clock time, so that time spent in the queue is excluded.
            arrival_ns = buffer.get_system_timestamp() - time.time_ns() + time.perf_counter_ns()
            pixel_format = _PIXEL_FORMATS_BY_CODE[buffer.get_image_pixel_format()]
            dtype = np.dtype("<u2" if pixel_format.endswith("16") else "u1")
            height, width = buffer.get_image_height(), buffer.get_image_width()
            strides = width * dtype.itemsize + buffer.get_image_padding()[0], dtype.itemsize
            pixels: Any = np.ndarray((height, width), dtype, buffer.get_image_data(), strides=strides)
            frame = Frame(
                np.ascontiguousarray(pixels), pixel_format, buffer.get_frame_id(), buffer.get_timestamp()
            )
            return GrabResult(frame, arrival_ns)
        finally:
            self._stream.push_buffer(buffer)

    @_translate_errors()
    def stop_acquisition(self) -> None:
        try:
            self._camera.stop_acquisition()
            self._set_parameter_lock(0)
        finally:
            self._stream = None

    def close(self) -> None:
        if self._stream is not None:
            with suppress(DeviceError):
                self.stop_acquisition()
        self._camera = self._device = self.address = None


class AravisTransport(Transport):
    kind = "aravis"

    def __init__(self) -> None:
        self._aravis, _ = import_aravis()
        self._identifiers: dict[str, str] = {}
        self._devices: dict[str, AravisDevice] = {}

    def find_devices(self) -> list[DeviceInfo]:
        aravis, devices = self._aravis, []
        aravis.update_device_list()
        for index in range(aravis.get_n_devices()):
            serial = aravis.get_device_serial_nbr(index)
            is_gige = aravis.get_device_protocol(index) == "GigEVision"
            self._identifiers[serial] = aravis.get_device_id(index)
            devices.append(DeviceInfo(serial, aravis.get_device_model(index), "GigE" if is_gige else "USB 3"))
        return devices

    @_translate_errors()
    def open_device(self, serial: str) -> Device:
        camera = self._aravis.Camera.new(self._identifiers[serial])
        if camera.is_gv_device() and not camera.get_device().is_controller():
            raise DeviceError("access denied")
        self._devices[serial] = AravisDevice(camera)
        return self._devices[serial]

    def schedule_action(self, ptp_time_ns: int) -> None:
        """Unicast the action to each open camera; `ptp_time_ns` synchronizes them, not the send time."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for device in self._devices.values():
                if device.address:
                    sender.sendto(encode_action_packet(ptp_time_ns), (device.address, CONTROL_PORT))

    def close(self) -> None:
        self._devices.clear()
