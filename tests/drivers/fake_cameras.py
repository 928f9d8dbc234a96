"""Models of FLIR cameras on a trigger wire, with the access rules of the real ones.

There are no background threads: pulses are computed from the clock on each access.
"""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

SENSOR = 96, 64
BFS, BFS_GIGE, GS3 = "Blackfly S BFS-U3-51S5C", "Blackfly S BFS-PGE-23S6C", "Grasshopper3 GS3-U3-51S5C"
LINES = ("Line0", "Line1", "Line2", "Line3")
SWITCH_ENTRIES, AUTO_ENTRIES = ("Off", "On"), ("Off", "Once", "Continuous")
LOCKED_WHILE_STREAMING = {"Width", "Height", "PixelFormat", "ReverseX", "ReverseY", "ChunkModeActive"}
LOCKED_WHILE_STREAMING |= {"ChunkEnable", "UserSetLoad", "AcquisitionMode", "BinningVertical"}
LOCKED_WHILE_STREAMING |= {"BinningHorizontal", "GevSCPSPacketSize", "StreamBufferCountManual"}
SELECTORS = {
    "TriggerMode": "TriggerSelector",
    "TriggerSource": "TriggerSelector",
    "ChunkEnable": "ChunkSelector",
}
SELECTORS |= {"LineMode": "LineSelector", "LineSource": "LineSelector", "LineInverter": "LineSelector"}
SELECTORS |= {"BalanceRatio": "BalanceRatioSelector"}


class SpinnakerException(Exception):  # noqa: N818
    def __init__(self, text, code):
        super().__init__(f"Spinnaker: {text} [{code}]")


@dataclass
class NodeSpec:
    default: object
    """None for a command."""
    domain: object = None
    """Entry names or (minimum, maximum, increment), or a function that returns either."""
    available: object = lambda: True
    writable: object = lambda: True


@dataclass
class Exposure:
    pixels: np.ndarray
    pixel_format: str
    frame_id: int
    timestamp_ns: int
    incomplete: bool


def get_pulse_index(frame):
    """Return the index of the pulse that exposed `frame`, which the fake stores in the first two pixels."""
    return int(frame.pixels[0, 0]) * 256 + int(frame.pixels[0, 1])


@dataclass(eq=False)
class FakeCamera:
    bus: "FakeCameraBus"
    serial: str
    model: str = BFS
    speed: str = "SuperSpeed"
    interface: int = 0
    wired_to: str | None = "Line3"
    first_id: int = 0
    drift: float = 0.0
    brightness: float = 0.4
    """The signal as a fraction of full scale, at 10 ms and 0 dB."""
    faults: dict = field(default_factory=dict)
    """By pulse number: "miss", "drop" or "corrupt"."""
    ignored_nodes: set = field(default_factory=set)
    """Nodes that accept a value and keep the old one."""
    failing_init_count: int = 0
    fails_to_start: bool = False
    drops_all_frames: bool = False
    ptp_status: str = "Slave"
    plugged: bool = True
    init_count: int = 0
    power_cycle_count: int = 0

    def __post_init__(self):
        self.specs = self._build_common_specs() | (
            self._build_grasshopper_specs() if self.model == GS3 else self._build_blackfly_specs()
        )
        if self.model == BFS_GIGE:
            self.specs |= self._build_gige_specs()
            del self.specs["Timestamp"]
        self.power_on()

    def power_on(self):
        self.power_cycle_count += 1
        self.values, self.buffers = {}, deque()
        self.plugged, self.initialised, self.streaming, self.acquiring = True, False, False, False
        self.next_id, self.next_pulse_ns, self.software_triggers = self.first_id, None, 0
        self.epoch_ns = time.perf_counter_ns() - (1 + len(self.bus.cameras)) * 7_000_000_123

    def get_clock_ns(self, host_ns):
        if self.values.get(("GevIEEE1588", None)):
            return host_ns + 10**18
        return round((host_ns - self.epoch_ns) * (1 + self.drift))

    # Nodes

    def _build_common_specs(self):
        def is_off(name):
            return lambda: self[name] == "Off"

        def get_max_extent(axis, other_node):
            return SENSOR[axis] // self["BinningVertical"] - self[other_node]

        def list_formats():
            order = ("RG", "GR", "GB", "BG")[
                self["ReverseX"] + 2 * self.values.get(("ReverseY", None), False)
            ]
            return "Mono8", "Mono16", f"Bayer{order}8", f"Bayer{order}16"

        def get_max_exposure_us():
            return 1e6 / self["AcquisitionFrameRate"] if self.is_rate_limited() else 3e7

        return {
            "SensorWidth": NodeSpec(SENSOR[0], writable=lambda: False),
            "SensorHeight": NodeSpec(SENSOR[1], writable=lambda: False),
            "PayloadSize": NodeSpec(0, writable=lambda: False),
            "Width": NodeSpec(SENSOR[0], lambda: (8, get_max_extent(0, "OffsetX"), 4)),
            "Height": NodeSpec(SENSOR[1], lambda: (6, get_max_extent(1, "OffsetY"), 2)),
            "OffsetX": NodeSpec(0, lambda: (0, get_max_extent(0, "Width"), 4)),
            "OffsetY": NodeSpec(0, lambda: (0, get_max_extent(1, "Height"), 2)),
            "BinningVertical": NodeSpec(1, (1, 4, 1)),
            "ReverseX": NodeSpec(False),
            "PixelFormat": NodeSpec("BayerRG8", list_formats),
            "UserSetSelector": NodeSpec("Default", ("Default", "UserSet1")),
            "UserSetLoad": NodeSpec(None),
            "AcquisitionStop": NodeSpec(None),
            "AcquisitionMode": NodeSpec("Continuous", ("Continuous", "SingleFrame")),
            "ExposureAuto": NodeSpec("Continuous", AUTO_ENTRIES),
            "ExposureTime": NodeSpec(
                15000.0, lambda: (12.0, get_max_exposure_us(), 0), writable=is_off("ExposureAuto")
            ),
            "GainAuto": NodeSpec("Continuous", AUTO_ENTRIES),
            "Gain": NodeSpec(7.0, (0.0, 47.9, 0), writable=is_off("GainAuto")),
            "BalanceWhiteAuto": NodeSpec("Continuous", AUTO_ENTRIES),
            "BalanceRatioSelector": NodeSpec("Red", ("Red", "Blue")),
            "BalanceRatio": NodeSpec(1.7, (0.25, 4.0, 0), writable=is_off("BalanceWhiteAuto")),
            "BlackLevel": NodeSpec(2.0, (0.0, 10.0, 0)),
            "DeviceLinkThroughputLimit": NodeSpec(380_000_000, (16_000, 380_000_000, 16_000)),
            "ChunkModeActive": NodeSpec(False),
            "ChunkEnable": NodeSpec(False),
            "LineSelector": NodeSpec("Line0", LINES),
            "LineMode": NodeSpec("Input", ("Input", "Output")),
            "LineInverter": NodeSpec(False),
            "TriggerMode": NodeSpec("Off", SWITCH_ENTRIES),
            "TriggerSource": NodeSpec("Software", ("Software", *LINES), writable=is_off("TriggerMode")),
            "TriggerActivation": NodeSpec("FallingEdge", ("FallingEdge", "RisingEdge")),
            "TriggerSoftware": NodeSpec(None, available=lambda: self.is_triggered_by("Software")),
            "TimestampLatch": NodeSpec(None),
            "StreamBufferHandlingMode": NodeSpec("NewestOnly", ("NewestOnly", "OldestFirst")),
            "StreamBufferCountMode": NodeSpec("Auto", ("Auto", "Manual")),
            "StreamBufferCountManual": NodeSpec(
                10, (3, 1000, 1), lambda: self["StreamBufferCountMode"] == "Manual"
            ),
        }

    def _build_blackfly_specs(self):
        return {
            "BinningHorizontal": NodeSpec(1, (1, 4, 1)),
            "ReverseY": NodeSpec(False),
            "GammaEnable": NodeSpec(True),
            "AcquisitionFrameRateEnable": NodeSpec(False),
            "AcquisitionFrameRate": NodeSpec(60.0, self._get_rate_limits, writable=self.is_rate_limited),
            "AcquisitionResultingFrameRate": NodeSpec(0.0, writable=lambda: False),
            "ChunkSelector": NodeSpec("Image", ("Image", "FrameID", "Timestamp")),
            "LineSource": NodeSpec("Off", ("Off", "ExposureActive"), lambda: self["LineMode"] == "Output"),
            "V3_3Enable": NodeSpec(False, available=lambda: self["LineSelector"] == "Line2"),
            "TriggerSelector": NodeSpec("FrameStart", ("AcquisitionStart", "FrameStart")),
            "TriggerOverlap": NodeSpec("Off", ("Off", "ReadOut")),
            "Timestamp": NodeSpec(0, writable=lambda: False),
        }

    def _build_grasshopper_specs(self):
        def is_free_running():
            return self["TriggerMode"] == "Off"

        def is_manual_rate():
            return self["AcquisitionFrameRateEnabled"] and self["AcquisitionFrameRateAuto"] == "Off"

        return {
            "BinningHorizontal": NodeSpec(1, writable=lambda: False),
            "GammaEnabled": NodeSpec(True),
            "AcquisitionFrameRateEnabled": NodeSpec(True, available=is_free_running),
            "AcquisitionFrameRateAuto": NodeSpec("Continuous", AUTO_ENTRIES, is_free_running),
            "AcquisitionFrameRate": NodeSpec(60.0, self._get_rate_limits, is_free_running, is_manual_rate),
            "ChunkSelector": NodeSpec("Image", ("Image", "FrameCounter", "Timestamp")),
            "LineSource": NodeSpec("UserOutput1", ("UserOutput1", "ExposureActive")),
            "TriggerSelector": NodeSpec("FrameStart", ("FrameStart", "ExposureActive")),
            "TriggerOverlap": NodeSpec("Off", ("Off", "ReadOut"), lambda: not is_free_running()),
            "Timestamp": NodeSpec(0, writable=lambda: False),
        }

    def _build_gige_specs(self):
        return {
            "TimestampLatchValue": NodeSpec(0, writable=lambda: False),
            "DeviceLinkSpeed": NodeSpec(125_000_000, writable=lambda: False),
            "GevSCPSPacketSize": NodeSpec(1400, (576, 9000, 4)),
            "GevIEEE1588": NodeSpec(False),
            "GevIEEE1588DataSetLatch": NodeSpec(None),
            "GevIEEE1588StatusLatched": NodeSpec(
                "Initializing", ("Initializing", "Listening", "Master", "Slave")
            ),
            "GevIEEE1588OffsetFromMasterLatched": NodeSpec(40, writable=lambda: False),
            "TriggerSource": NodeSpec("Software", ("Software", *LINES, "Action0")),
            **{
                key: NodeSpec(0, (0, 2**32 - 1, 1))
                for key in ("ActionDeviceKey", "ActionGroupKey", "ActionGroupMask")
            },
        }

    def _get_rate_limits(self):
        return (
            1.0,
            min(200.0, 1e6 / self["ExposureTime"], self["DeviceLinkThroughputLimit"] / self["PayloadSize"]),
            0,
        )

    def is_rate_limited(self):
        return self["AcquisitionFrameRateEnabled" if self.model == GS3 else "AcquisitionFrameRateEnable"]

    def is_triggered_by(self, source, trigger="FrameStart"):
        return (
            self.get_value("TriggerMode", trigger) == "On"
            and self.get_value("TriggerSource", trigger) == source
        )

    def get_value(self, name, selected=None):
        return self.values.get((name, selected), self.specs[name].default)

    def _get_key(self, name):
        return name, self[SELECTORS[name]] if name in SELECTORS else None

    def __getitem__(self, name):
        if name == "PayloadSize":
            return self["Width"] * self["Height"] * (2 if self["PixelFormat"].endswith("16") else 1)
        if name == "AcquisitionResultingFrameRate":
            return min(
                self._get_rate_limits()[1], self["AcquisitionFrameRate"] if self.is_rate_limited() else 200.0
            )
        return self.get_value(*self._get_key(name))

    def get_domain(self, name):
        domain = self.specs[name].domain
        return domain() if callable(domain) else domain

    def is_writable(self, name):
        locked = self.acquiring and name in LOCKED_WHILE_STREAMING
        return self.specs[name].available() and self.specs[name].writable() and not locked

    def write_node(self, name, value):
        if not self.is_writable(name):
            raise SpinnakerException(f"{name} is not writable", -2006)
        if type(value) is not type(self.specs[name].default):
            raise TypeError(f"{name} does not take a {type(value)}")
        if type(value) in (int, float):
            low, high, step = self.get_domain(name)
            if not low <= value <= high or (step and (value - low) % step):
                raise SpinnakerException(f"{name} is out of range", -2002)
        if name in self.ignored_nodes:
            return
        self.values[self._get_key(name)] = float(round(value / 12) * 12) if name == "ExposureTime" else value
        if name == "BinningVertical":
            self.values["BinningHorizontal", None] = value
            self.values["Width", None], self.values["Height", None] = (length // value for length in SENSOR)
        if name.startswith("Reverse") and self["PixelFormat"].startswith("Bayer"):
            self.values["PixelFormat", None] = self.get_domain("PixelFormat")[
                2 + self["PixelFormat"].endswith("16")
            ]

    def execute_command(self, name):
        if not self.is_writable(name):
            raise SpinnakerException(f"{name} is not writable", -2006)
        now_ns = time.perf_counter_ns()
        if name == "UserSetLoad":
            self.values = {key: value for key, value in self.values.items() if key[0] == "GevIEEE1588"}
        elif name == "AcquisitionStop":
            self.acquiring = False
        elif name == "TimestampLatch":
            self.values["Timestamp", None] = self.values["TimestampLatchValue", None] = self.get_clock_ns(
                now_ns
            )
        elif name == "GevIEEE1588DataSetLatch" and self["GevIEEE1588"]:
            self.values["GevIEEE1588StatusLatched", None] = self.ptp_status
        elif name == "TriggerSoftware" and self.streaming:
            self.software_triggers += 1
            if self.software_triggers > 1 or self is self.bus.cameras[0]:  # Most miss their first.
                self.expose_frame(self.software_triggers, now_ns)

    # Frames

    def begin_acquisition(self):
        if self.fails_to_start or self.streaming:
            raise SpinnakerException("Could not start acquisition", -1010)
        self.streaming = self.acquiring = True
        self.software_triggers = 0
        self.bus.events.append(("start", self.serial))
        if not any(
            self.get_value("TriggerMode", trigger) == "On" for trigger in ("FrameStart", "AcquisitionStart")
        ):
            self.next_pulse_ns = time.perf_counter_ns() + 1_000_000

    def end_acquisition(self):
        self.streaming = self.acquiring = False
        self.next_pulse_ns = None
        self.buffers.clear()
        self.bus.events.append(("stop", self.serial))

    def is_driving_wire(self):
        """A Blackfly S's Line1 is an open collector, which needs the 3.3 V supply on its pull-up."""
        line = "Line2" if self.model == GS3 else "Line1"
        return self.get_value("LineSource", line) == "ExposureActive" and (
            self.model == GS3 or self["V3_3Enable"]
        )

    def receive_pulse(self, pulse, host_ns):
        if self.is_triggered_by(self.wired_to) and (self["TriggerOverlap"] == "ReadOut" or pulse % 2 == 0):
            self.expose_frame(pulse, host_ns + 20_000)

    def expose_frame(self, pulse, host_ns):
        fault = self.faults.get(pulse)
        if fault == "miss" or not (self.streaming and self.plugged):
            return
        frame_id = self.next_id
        self.next_id = 1 if frame_id == 65535 else frame_id + 1
        if fault == "drop" or self.drops_all_frames or len(self.buffers) >= self["StreamBufferCountManual"]:
            return
        if self["StreamBufferHandlingMode"] == "NewestOnly":
            self.buffers.clear()
        dtype = np.uint16 if self["PixelFormat"].endswith("16") else np.uint8
        level = 0.02 + self.brightness * self["ExposureTime"] / 1e4 * 10 ** (self["Gain"] / 20)
        pixels = np.full((self["Height"], self["Width"]), min(level, 1) * np.iinfo(dtype).max, dtype)
        pixels[0, :2] = divmod(pulse, 256)
        self.buffers.append(
            Exposure(pixels, self["PixelFormat"], frame_id, self.get_clock_ns(host_ns), fault == "corrupt")
        )


class FakeCameraBus:
    """Fake cameras, their trigger wire and an optional pulse generator."""

    def __init__(self):
        self.cameras, self.events = [], []
        self.lock = threading.RLock()
        self.pulses = 0
        self._generator = None

    def add(self, count, model=BFS, **attributes):
        for _ in range(count):
            index = len(self.cameras)
            drift = (-1) ** index * 40e-6
            self.cameras.append(FakeCamera(self, str(1001 + index), model, **{"drift": drift, **attributes}))
        return self.cameras

    def generate(self, rate_hz):
        self._generator = time.perf_counter_ns(), round(1e9 / rate_hz)

    def simulate_pulses(self):
        now_ns = time.perf_counter_ns()
        while self._generator and self._generator[0] <= now_ns:
            self._emit_pulse(self._generator[0])
            self._generator = sum(self._generator), self._generator[1]
        for camera in self.cameras:
            while camera.plugged and camera.next_pulse_ns and camera.next_pulse_ns <= now_ns:
                camera.expose_frame(self.pulses, camera.next_pulse_ns)
                if camera.is_driving_wire():
                    self._emit_pulse(camera.next_pulse_ns)
                rate = "AcquisitionFrameRate" if camera.model == GS3 else "AcquisitionResultingFrameRate"
                camera.next_pulse_ns += round(1e9 / camera[rate])

    def _emit_pulse(self, host_ns):
        for camera in self.cameras:
            camera.receive_pulse(self.pulses, host_ns)
        self.pulses += 1
