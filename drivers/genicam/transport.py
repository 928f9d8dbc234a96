"""The interface that a vendor library implements, and verified access to a camera's nodes on top of it."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import isclose
from typing import Literal

from common.errors import PlenorigError
from drivers.frames import Frame

Value = bool | int | float | str
"""An enumeration's value is the name of its entry."""

ACTION_KEY = 1
"""The device key, group key and group mask of the action that starts an array under PTP."""


class DeviceError(PlenorigError):
    """A vendor library call failed or the camera did not respond. Holds no camera reference."""


@dataclass(frozen=True)
class DeviceInfo:
    """A camera's identity, available without initializing it."""

    serial: str
    model: str
    bus: Literal["USB 3", "USB 2", "GigE"]


@dataclass(frozen=True)
class GrabResult:
    frame: Frame | None
    """A copy of the buffer, with `time_ns` unset. None if the buffer was incomplete."""
    arrival_ns: int
    """Arrival time on the `time.perf_counter_ns` clock."""


class Device(ABC):
    """An open camera. Every method may raise `DeviceError`."""

    link: str
    """An identifier shared by all cameras on one network card or USB controller."""
    reads_chunks = False
    """Whether `grab_frame` reads the frame ID and timestamp from chunk data when chunks are enabled."""

    @abstractmethod
    def is_readable(self, node: str) -> bool: ...

    @abstractmethod
    def is_writable(self, node: str) -> bool: ...

    @abstractmethod
    def get_value(self, node: str) -> Value: ...

    @abstractmethod
    def set_value(self, node: str, value: Value) -> None:
        """Write `value`, whose built-in type must match the node's type."""

    @abstractmethod
    def get_limits(self, node: str) -> tuple[float, float, int]:
        """Return (minimum, maximum, increment). The increment of a float node is 0."""

    @abstractmethod
    def get_entries(self, node: str) -> list[str]:
        """Return the currently available entries of an enumeration node."""

    @abstractmethod
    def execute_command(self, node: str) -> None: ...

    @abstractmethod
    def optimize_packet_size(self) -> None:
        """Set the largest packet size that the network path supports. GigE only."""

    @abstractmethod
    def start_acquisition(self, buffer_count: int) -> None:
        """Begin acquisition, delivering the oldest frame first."""

    @abstractmethod
    def grab_frame(self, timeout_s: float) -> GrabResult | None:
        """Return the next buffer, or None after `timeout_s`."""

    @abstractmethod
    def stop_acquisition(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Release the camera, even if it is disconnected. Never raises."""


class Transport(ABC):
    kind: str

    @abstractmethod
    def find_devices(self) -> list[DeviceInfo]:
        """List cameras without initializing them, which would disrupt other programs."""

    @abstractmethod
    def open_device(self, serial: str) -> Device: ...

    @abstractmethod
    def schedule_action(self, ptp_time_ns: int) -> None:
        """Schedule `Action0` at `ptp_time_ns` on every camera configured with `ACTION_KEY`."""

    @abstractmethod
    def close(self) -> None:
        """Release the library. Call once, after closing every device."""


class CameraNodes:
    """Verified access to a camera's nodes. Hold `lock` while it streams: node maps are not thread-safe."""

    def __init__(self, info: DeviceInfo, device: Device) -> None:
        self.info, self.device = info, device
        self.name = info.serial
        self.lock = threading.RLock()

    def create_error(self, message: str) -> PlenorigError:
        return PlenorigError(f"camera {self.name}: {message}")

    def find_node(self, *candidates: str) -> str:
        """Return the first of `candidates` that the camera has, or `candidates[0]` if it has none."""
        device = self.device
        available = (node for node in candidates if device.is_readable(node) or device.is_writable(node))
        return next(available, candidates[0])

    def get_value(self, node: str, default: Value | None = None) -> Value:
        if self.device.is_readable(node):
            return self.device.get_value(node)
        if default is None:
            raise self.create_error(f"node {node} is not readable")
        return default

    def get_float(self, node: str, default: float | None = None) -> float:
        return float(self.get_value(node, default))

    def get_integer(self, node: str, default: int | None = None) -> int:
        return int(self.get_value(node, default))

    def write_node(
        self, node: str, value: Value, *, implicit_value: Value | None = None, tolerance: float = 0.0
    ) -> None:
        """Write `value` and verify the read-back; raise `PlenorigError` on failure.

        A camera without `node` is assumed to have `implicit_value`. A float may differ by `tolerance`.
        """
        device = self.device
        if not device.is_writable(node):
            if not device.is_readable(node):
                if value != implicit_value:
                    raise self.create_error(f"cannot set {node} to {value}: the node is not available")
            elif not _is_close(device.get_value(node), value, tolerance):
                current = device.get_value(node)
                raise self.create_error(f"{node} is locked at {current}; is another program using it?")
            return
        self._validate_value(node, value)
        try:
            device.set_value(node, value)
        except DeviceError as error:
            raise DeviceError(f"camera {self.name}: setting {node} to {value} failed: {error}") from None
        if not _is_close(actual := device.get_value(node), value, tolerance):
            raise self.create_error(f"{node} was set to {value} but reads back as {actual}")

    def try_write_node(self, node: str, value: Value) -> bool:
        """Write an optional node. Return whether the camera supports `node` and, if an entry, `value`."""
        device = self.device
        if not device.is_writable(node) or (isinstance(value, str) and value not in device.get_entries(node)):
            return False
        self.write_node(node, value)
        return True

    def try_command(self, command: str) -> bool:
        """Execute `command` if the camera supports it, and return whether it does."""
        if available := self.device.is_writable(command):
            self.device.execute_command(command)
        return available

    def get_max_integer(self, node: str, ceiling: float) -> int:
        """Return the largest valid value of `node` not above `ceiling`, or its minimum if there is none."""
        low, high, step = self.device.get_limits(node)
        return int(low + max(min(ceiling, high) - low, 0) // step * step)

    def _validate_value(self, node: str, value: Value) -> None:
        if isinstance(value, str):
            if value not in (entries := self.device.get_entries(node)):
                raise self.create_error(f"{node} cannot be {value}; valid values are {', '.join(entries)}")
        elif not isinstance(value, bool):
            low, high, step = self.device.get_limits(node)
            if not low <= value <= high or (step and (value - low) % step):
                steps = f" in steps of {step}" if step > 1 else ""
                raise self.create_error(
                    f"{node} cannot be {value:g}; its range is {low:g} to {high:g}{steps}"
                )


def _is_close(actual: Value, expected: Value, tolerance: float) -> bool:
    if isinstance(expected, float):
        return isclose(float(actual), expected, rel_tol=0.01, abs_tol=tolerance)
    return actual == expected
