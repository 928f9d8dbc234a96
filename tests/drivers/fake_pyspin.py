"""A strict fake of the PySpin module, backed by a `FakeCameraBus`.

Releasing invalidates a buffer, a power cycle invalidates a handle, and `ReleaseInstance` raises while any
camera reference exists.
"""
# ruff: noqa: N802

import time
import weakref
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

from tests.drivers.fake_cameras import BFS_GIGE, SpinnakerException

ENTRY_BASE = 700
"""Real enumeration values are arbitrary, so the driver must not assume them."""


class Node:
    def __init__(self, handle, name):
        self.handle, self.name = handle, name

    def GetPrincipalInterfaceType(self):
        spec = self.handle.camera.specs[self.name]
        return {type(None): "command", str: "enumeration"}.get(
            type(spec.default), type(spec.default).__name__
        )


class Handle:
    """One connection to a camera."""

    def __init__(self, camera):
        self.camera, self.power_cycle = camera, camera.power_cycle_count

    @property
    def is_valid(self):
        return self.camera.plugged and self.camera.power_cycle_count == self.power_cycle

    @contextmanager
    def lock_camera(self):
        with self.camera.bus.lock:
            self.camera.bus.simulate_pulses()
            if not self.is_valid:
                raise SpinnakerException(
                    "Camera has been removed from the list and is no longer valid.", -1002
                )
            yield self.camera


class Pointer:
    def __init__(self, node):
        self.node = node


class CStringPtr(Pointer):
    def GetValue(self):
        return self.node.text


class CBooleanPtr(Pointer):
    def GetValue(self):
        with self.node.handle.lock_camera() as camera:
            return camera[self.node.name]

    def SetValue(self, value):
        with self.node.handle.lock_camera() as camera:
            camera.write_node(self.node.name, value)


class CFloatPtr(CBooleanPtr):
    def GetMin(self):
        return self.node.handle.camera.get_domain(self.node.name)[0]

    def GetMax(self):
        return self.node.handle.camera.get_domain(self.node.name)[1]


class CIntegerPtr(CFloatPtr):
    def GetInc(self):
        return self.node.handle.camera.get_domain(self.node.name)[2]


class CCommandPtr(Pointer):
    def Execute(self):
        with self.node.handle.lock_camera() as camera:
            camera.execute_command(self.node.name)


class CEnumEntryPtr(Pointer):
    def GetSymbolic(self):
        return self.node.text

    def GetValue(self):
        return self.node.number


class CEnumerationPtr(Pointer):
    """Like the real one, it has no GetValue or SetValue."""

    def GetEntries(self):
        names = self.node.handle.camera.get_domain(self.node.name)
        return [SimpleNamespace(text=name, number=ENTRY_BASE + index) for index, name in enumerate(names)]

    def GetEntryByName(self, name):
        return next((CEnumEntryPtr(entry) for entry in self.GetEntries() if entry.text == name), None)

    def GetCurrentEntry(self):
        if not isinstance(self.node, Node):
            return CEnumEntryPtr(self.node)
        with self.node.handle.lock_camera() as camera:
            return self.GetEntryByName(camera[self.node.name])

    def SetIntValue(self, number):
        with self.node.handle.lock_camera() as camera:
            camera.write_node(self.node.name, self.GetEntries()[number - ENTRY_BASE].text)


def IsAvailable(target):
    node = target.node if isinstance(target, Pointer) else target
    return node.handle.camera.specs[node.name].available() if isinstance(node, Node) else node is not None


def IsReadable(target):
    return IsAvailable(target) and not isinstance(target, CCommandPtr)


def IsWritable(pointer):
    return pointer.node.handle.camera.is_writable(pointer.node.name)


class ImagePtr:
    def __init__(self, exposure, camera, system):
        self._exposure, self._camera, self._system = exposure, camera, system
        system.unreleased_images += 1

    def _get_exposure(self):
        if self._exposure is None:
            raise SpinnakerException("The image has been released", -1006)
        return self._exposure

    def IsIncomplete(self):
        return self._get_exposure().incomplete

    def GetNDArray(self):
        return self._get_exposure().pixels

    def GetPixelFormatName(self):
        return self._get_exposure().pixel_format

    def GetFrameID(self):
        return self._get_exposure().frame_id

    def GetTimeStamp(self):
        return self._get_exposure().timestamp_ns

    def GetChunkData(self):
        enabled = {key[1] for key, on in self._camera.values.items() if key[0] == "ChunkEnable" and on}
        if "Timestamp" not in enabled or not enabled & {"FrameID", "FrameCounter"}:
            raise SpinnakerException("No such chunk", -1001)
        return SimpleNamespace(GetFrameID=self.GetFrameID, GetTimestamp=self.GetTimeStamp)

    def Release(self):
        self._get_exposure().pixels[:] = 0xAB
        self._exposure = None
        self._system.unreleased_images -= 1


class CameraPtr:
    def __init__(self, camera, system):
        self._handle, self._system = Handle(camera), system
        system.references.add(self)

    def GetTLDeviceNodeMap(self):
        camera = self._handle.camera
        texts = {
            "DeviceSerialNumber": camera.serial,
            "DeviceModelName": camera.model,
            "DeviceType": "GigEVision",
        }
        if camera.model != BFS_GIGE:
            texts |= {"DeviceType": "USB3Vision", "DeviceCurrentSpeed": camera.speed}
        return SimpleNamespace(
            GetNode=lambda name: SimpleNamespace(text=texts[name]) if name in texts else None
        )

    def _create_node_map(self, stream):
        handle = self._handle
        if handle.is_valid and not handle.camera.initialised:
            raise SpinnakerException("Camera is not initialized", -1002)

        def get_node(name):
            return (
                Node(handle, name)
                if name in handle.camera.specs and name.startswith("Stream") == stream
                else None
            )

        return SimpleNamespace(GetNode=get_node)

    def GetNodeMap(self):
        return self._create_node_map(False)

    def GetTLStreamNodeMap(self):
        return self._create_node_map(True)

    def Init(self):
        with self._handle.lock_camera() as camera:
            camera.init_count += 1
            if camera.init_count <= camera.failing_init_count:
                raise SpinnakerException('Unable to set "DeviceAccessStatus" to Read/Write.', -1005)
            camera.initialised = True

    def DeInit(self):
        with self._handle.lock_camera() as camera:
            if camera.streaming:
                raise SpinnakerException("Can't de-initialize camera. Camera is still streaming.", -1004)
            camera.initialised = False

    def DiscoverMaxPacketSize(self):
        return 8999

    def IsStreaming(self):
        return self._handle.is_valid and self._handle.camera.streaming

    def BeginAcquisition(self):
        with self._handle.lock_camera() as camera:
            camera.begin_acquisition()

    def EndAcquisition(self):
        with self._handle.lock_camera() as camera:
            if not camera.streaming:
                raise SpinnakerException("Camera is not started.", -1002)
            camera.end_acquisition()

    def GetNextImage(self, timeout_ms):
        """The real timeout defaults to infinite, so the fake requires one."""
        deadline = time.monotonic() + timeout_ms / 1000
        while True:
            if self._handle.is_valid or not self._system.removal_is_a_timeout:
                with self._handle.lock_camera() as camera:
                    if not camera.streaming:
                        raise SpinnakerException("Stream is not started.", -1010)
                    if camera.buffers:
                        return ImagePtr(camera.buffers.popleft(), camera, self._system)
            if time.monotonic() > deadline:
                raise SpinnakerException("Failed waiting for EventData on NEW_BUFFER_DATA event.", -1011)
            time.sleep(0.004)


class List:
    """The system keeps whatever is in a list alive until the list is cleared."""

    def __init__(self, items, system):
        self._items = items
        system.lists.append(items)

    def GetSize(self):
        return len(self._items)

    def GetByIndex(self, index):
        return self._items[index]

    def Clear(self):
        self._items.clear()


class System:
    def __init__(self, bus):
        self.bus, self.instance_count, self.releases = bus, 0, 0
        self.references, self.lists = weakref.WeakSet(), []
        self.unreleased_images = 0
        self.removal_is_a_timeout = False

    def GetInstance(self):
        self.instance_count += 1
        return self

    def GetInterfaces(self):
        def list_cameras(number):
            present = [camera for camera in self.bus.cameras if camera.plugged and camera.interface == number]
            return List([CameraPtr(camera, self) for camera in present], self)

        return List(
            [SimpleNamespace(GetCameras=lambda number=number: list_cameras(number)) for number in (0, 1)],
            self,
        )

    def SendActionCommand(self, device_key, group_key, group_mask, time_ns):
        for camera in self.bus.cameras:
            keys = camera["ActionDeviceKey"], camera["ActionGroupKey"]
            armed = camera.streaming and camera.is_triggered_by("Action0", "AcquisitionStart")
            if armed and keys == (device_key, group_key) and camera["ActionGroupMask"] & group_mask:
                camera.next_pulse_ns = time_ns - camera.get_clock_ns(0)

    def ReleaseInstance(self):
        in_use = self.references or any(self.lists) or self.unreleased_images
        if (
            in_use
            or self.instance_count != 1
            or any(camera.plugged and camera.initialised for camera in self.bus.cameras)
        ):
            raise SpinnakerException(
                "Can't clear a camera because something still holds a reference to it", -1004
            )
        self.instance_count, self.releases = 0, self.releases + 1


def create_module(bus):
    module = ModuleType("PySpin")
    module.System, module.SpinnakerException = System(bus), SpinnakerException
    for member in (
        CStringPtr,
        CBooleanPtr,
        CFloatPtr,
        CIntegerPtr,
        CCommandPtr,
        CEnumEntryPtr,
        CEnumerationPtr,
    ):
        setattr(module, member.__name__, member)
    module.IsAvailable, module.IsReadable, module.IsWritable = IsAvailable, IsReadable, IsWritable
    module.intfIInteger, module.intfIFloat, module.intfIBoolean = "int", "float", "bool"
    module.intfIString, module.intfIEnumeration, module.intfICommand = "string", "enumeration", "command"
    return module
