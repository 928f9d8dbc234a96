"""The transport over Teledyne's PySpin, from Spinnaker 4.4 on."""

import importlib
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import wraps
from time import perf_counter_ns
from typing import Any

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

TIMEOUT_ERROR_CODE = "[-1011]"
INSTALL_HINT = "install Teledyne's Spinnaker SDK 4.4 or later, and its PySpin wheel for Python 3.12"


def import_pyspin() -> Any:
    try:
        module = importlib.import_module("PySpin")
    except ImportError as error:
        raise PlenorigError(f"PySpin cannot be imported ({error}); {INSTALL_HINT}") from error
    if not hasattr(module, "System"):
        raise PlenorigError(
            f"the PySpin that is installed is not Teledyne's; uninstall it, then {INSTALL_HINT}"
        )
    return module


def _translate_errors[**Args, Result](method: Callable[Args, Result]) -> Callable[Args, Result]:
    """Re-raise SDK errors as `DeviceError`, unchained: a traceback's camera references block shutdown."""

    @wraps(method)
    def call_method(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        try:
            return method(*args, **kwargs)
        except (import_pyspin().SpinnakerException, DeviceError) as error:
            message = " ".join(str(error).split())
        raise DeviceError(message)

    return call_method


class SpinnakerDevice(Device):
    reads_chunks = True

    def __init__(self, spin: Any, camera: Any, link: str) -> None:
        self._spin, self._camera, self.link = spin, camera, link
        self._chunks_enabled = False

    def _find_node(self, name: str) -> Any:
        """Return the node's typed pointer, or None if unavailable. Stream nodes are in a separate map."""
        spin, camera = self._spin, self._camera
        node_map = camera.GetTLStreamNodeMap() if name.startswith("Stream") else camera.GetNodeMap()
        node = node_map.GetNode(name)
        if node is None or not spin.IsAvailable(node):
            return None
        pointers = {
            spin.intfIInteger: spin.CIntegerPtr,
            spin.intfIFloat: spin.CFloatPtr,
            spin.intfIBoolean: spin.CBooleanPtr,
            spin.intfIString: spin.CStringPtr,
            spin.intfIEnumeration: spin.CEnumerationPtr,
            spin.intfICommand: spin.CCommandPtr,
        }
        return pointers[node.GetPrincipalInterfaceType()](node)

    def _require_node(self, name: str) -> Any:
        if (node := self._find_node(name)) is None:
            raise DeviceError(f"{name} is not available")
        return node

    @_translate_errors
    def is_readable(self, node: str) -> bool:
        return (pointer := self._find_node(node)) is not None and bool(self._spin.IsReadable(pointer))

    @_translate_errors
    def is_writable(self, node: str) -> bool:
        return (pointer := self._find_node(node)) is not None and bool(self._spin.IsWritable(pointer))

    @_translate_errors
    def get_value(self, node: str) -> Value:
        pointer = self._require_node(node)
        is_enumeration = isinstance(pointer, self._spin.CEnumerationPtr)
        value: Value = pointer.GetCurrentEntry().GetSymbolic() if is_enumeration else pointer.GetValue()
        return value

    @_translate_errors
    def set_value(self, node: str, value: Value) -> None:
        pointer = self._require_node(node)
        if isinstance(pointer, self._spin.CEnumerationPtr):
            pointer.SetIntValue(pointer.GetEntryByName(value).GetValue())
        else:
            pointer.SetValue(value)

    @_translate_errors
    def get_limits(self, node: str) -> tuple[float, float, int]:
        pointer = self._require_node(node)
        step = pointer.GetInc() if isinstance(pointer, self._spin.CIntegerPtr) else 0
        return pointer.GetMin(), pointer.GetMax(), step

    @_translate_errors
    def get_entries(self, node: str) -> list[str]:
        entries = map(self._spin.CEnumEntryPtr, self._require_node(node).GetEntries())
        return [entry.GetSymbolic() for entry in entries if self._spin.IsReadable(entry)]

    @_translate_errors
    def execute_command(self, node: str) -> None:
        self._require_node(node).Execute()

    @_translate_errors
    def optimize_packet_size(self) -> None:
        low, high, step = self.get_limits("GevSCPSPacketSize")
        max_size = min(self._camera.DiscoverMaxPacketSize(), high)
        self.set_value("GevSCPSPacketSize", int(max_size - (max_size - low) % step))

    @_translate_errors
    def start_acquisition(self, buffer_count: int) -> None:
        self.set_value("StreamBufferHandlingMode", "OldestFirst")
        self.set_value("StreamBufferCountMode", "Manual")
        max_count = int(self.get_limits("StreamBufferCountManual")[1])
        self.set_value("StreamBufferCountManual", min(buffer_count, max_count))
        self._chunks_enabled = self.is_readable("ChunkModeActive") and bool(self.get_value("ChunkModeActive"))
        self._camera.BeginAcquisition()

    @_translate_errors
    def grab_frame(self, timeout_s: float) -> GrabResult | None:
        try:
            image = self._camera.GetNextImage(round(timeout_s * 1000))
        except self._spin.SpinnakerException as error:
            if TIMEOUT_ERROR_CODE in str(error):
                return None
            raise
        arrival_ns = perf_counter_ns()
        try:
            if image.IsIncomplete():
                return GrabResult(None, arrival_ns)
            if self._chunks_enabled:
                chunks = image.GetChunkData()
                id_and_timestamp = chunks.GetFrameID(), chunks.GetTimestamp()
            else:
                id_and_timestamp = image.GetFrameID(), image.GetTimeStamp()
            frame = Frame(image.GetNDArray().copy(), image.GetPixelFormatName(), *id_and_timestamp)
            return GrabResult(frame, arrival_ns)
        finally:
            image.Release()

    @_translate_errors
    def stop_acquisition(self) -> None:
        self._camera.EndAcquisition()

    def close(self) -> None:
        camera, self._camera = self._camera, None
        with suppress(self._spin.SpinnakerException):
            if camera.IsStreaming():
                camera.EndAcquisition()
        with suppress(self._spin.SpinnakerException):
            camera.DeInit()


class SpinnakerTransport(Transport):
    """All transports share the SDK's one `System`, and the last to close releases it."""

    kind = "flir"
    _system: Any = None
    _reference_count = 0
    _system_lock = threading.Lock()

    @_translate_errors
    def __init__(self) -> None:
        self._spin = import_pyspin()
        with self._system_lock:
            if not SpinnakerTransport._reference_count:
                SpinnakerTransport._system = self._spin.System.GetInstance()
            SpinnakerTransport._reference_count += 1

    def _iterate_cameras(self) -> Generator[tuple[Any, DeviceInfo, str]]:
        """Yield (camera, info, link) for each camera. Closing the generator clears the SDK's lists."""
        interfaces = self._system.GetInterfaces()
        try:
            for index in range(interfaces.GetSize()):
                cameras = interfaces.GetByIndex(index).GetCameras()
                try:
                    for camera in map(cameras.GetByIndex, range(cameras.GetSize())):
                        yield camera, self._read_device_info(camera), f"interface {index}"
                finally:
                    cameras.Clear()
        finally:
            interfaces.Clear()

    def _read_device_info(self, camera: Any) -> DeviceInfo:
        spin, nodes = self._spin, camera.GetTLDeviceNodeMap()

        def read_entry(name: str) -> str:
            node = spin.CEnumerationPtr(nodes.GetNode(name))
            return str(node.GetCurrentEntry().GetSymbolic()) if spin.IsReadable(node) else ""

        serial, model = (
            spin.CStringPtr(nodes.GetNode(name)).GetValue()
            for name in ("DeviceSerialNumber", "DeviceModelName")
        )
        if read_entry("DeviceType") in ("GigEVision", "GEV"):
            return DeviceInfo(serial, model, "GigE")
        is_usb2 = read_entry("DeviceCurrentSpeed") == "HighSpeed"
        return DeviceInfo(serial, model, "USB 2" if is_usb2 else "USB 3")

    @_translate_errors
    def find_devices(self) -> list[DeviceInfo]:
        return list({info.serial: info for _, info, _ in self._iterate_cameras()}.values())

    @_translate_errors
    def open_device(self, serial: str) -> Device:
        with closing(self._iterate_cameras()) as cameras:
            for camera, info, link in cameras:
                if info.serial == serial:
                    camera.Init()
                    return SpinnakerDevice(self._spin, camera, link)
        raise DeviceError("the camera is no longer connected")

    @_translate_errors
    def schedule_action(self, ptp_time_ns: int) -> None:
        self._system.SendActionCommand(ACTION_KEY, ACTION_KEY, ACTION_KEY, ptp_time_ns)

    @_translate_errors
    def close(self) -> None:
        with self._system_lock:
            SpinnakerTransport._reference_count -= 1
            if not SpinnakerTransport._reference_count:
                system, SpinnakerTransport._system = SpinnakerTransport._system, None
                system.ReleaseInstance()
