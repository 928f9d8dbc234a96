"""Trigger configuration for wired, external, software and PTP synchronization."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from drivers.genicam.transport import ACTION_KEY, CameraNodes
from drivers.settings import ArraySettings, Wiring

PTP_TIMEOUT_S = 30.0
MAX_PTP_OFFSET_NS = 1000

WIRING_PRESETS = {
    "BFS": Wiring("Line1", "Line3", supply_3v3=True),
    "BFLY": Wiring("Line1", "Line0", supply_3v3=True),
    "ORX": Wiring("Line2", "Line5"),
    **dict.fromkeys(("CM3", "GS3", "FL3", "FFY"), Wiring("Line2", "Line3")),
}
"""Default wiring, keyed by the family code in a FLIR model name."""


def get_camera_family(model: str) -> str | None:
    return next((word for word in re.split(r"[\s_-]", model) if word in WIRING_PRESETS), None)


@dataclass(frozen=True)
class TriggerRole:
    source: str | None
    """The camera's `TriggerSource`. None for the wired primary, which is not triggered."""
    output_line: str | None = None
    wiring: Wiring = field(default_factory=Wiring)

    @property
    def is_free_running(self) -> bool:
        return self.source in (None, "Action0")

    def __str__(self) -> str:
        if self.source is None:
            return f"primary, drives {self.output_line}" if self.output_line else "runs free"
        return {"Software": "software trigger", "Action0": "PTP"}.get(
            self.source, f"listens on {self.source}"
        )


def assign_trigger_role(nodes: CameraNodes, settings: ArraySettings, names: Sequence[str]) -> TriggerRole:
    if settings.sync in ("software", "ptp"):
        return TriggerRole("Software" if settings.sync == "software" else "Action0")
    if settings.sync == "wired" and len(names) == 1:
        return TriggerRole(None)
    wiring = settings.get_wiring(nodes.name)
    preset = WIRING_PRESETS.get(get_camera_family(nodes.info.model) or "", Wiring())
    is_primary = settings.sync == "wired" and nodes.name == (settings.primary or names[0])
    line = wiring.output_line or preset.output_line if is_primary else wiring.input_line or preset.input_line
    if line is None:
        raise nodes.create_error(
            f"no trigger lines are known for model {nodes.info.model}; specify its "
            f"{'output' if is_primary else 'input'} line, or choose software sync, which is not simultaneous"
        )
    # The 3.3 V supply occupies Line2, so it must be off when Line2 is the output.
    supply_3v3 = (
        bool(preset.supply_3v3 and line != "Line2") if wiring.supply_3v3 is None else wiring.supply_3v3
    )
    resolved = Wiring(supply_3v3=supply_3v3, edge=wiring.edge, invert_output=wiring.invert_output)
    return TriggerRole(None, line, resolved) if is_primary else TriggerRole(line, None, resolved)


def configure_trigger(nodes: CameraNodes, role: TriggerRole) -> None:
    if role.output_line:
        _configure_output_line(nodes, role.output_line, role.wiring)
    if role.source is None:
        return
    if role.source == "Action0":
        _enable_ptp(nodes)
    nodes.write_node("TriggerSelector", "AcquisitionStart" if role.source == "Action0" else "FrameStart")
    nodes.write_node("TriggerSource", role.source)
    if role.source.startswith("Line"):
        if nodes.try_write_node("LineSelector", role.source):
            nodes.try_write_node("LineMode", "Input")
        nodes.write_node("TriggerActivation", role.wiring.edge, implicit_value="RisingEdge")
    # No overlap can halve the rate. Newer cameras accept it with TriggerMode off, older ones with it on.
    nodes.try_write_node("TriggerOverlap", "ReadOut")
    nodes.write_node("TriggerMode", "On")
    if not role.is_free_running and nodes.device.is_readable("TriggerOverlap"):
        nodes.write_node("TriggerOverlap", "ReadOut")


def _configure_output_line(nodes: CameraNodes, line: str, wiring: Wiring) -> None:
    if wiring.supply_3v3:
        nodes.write_node("LineSelector", "Line2")
        nodes.write_node("V3_3Enable", True)
    nodes.write_node("LineSelector", line)
    nodes.write_node("LineMode", "Output")
    nodes.write_node("LineSource", "ExposureActive")
    nodes.write_node("LineInverter", wiring.invert_output, implicit_value=False)


def _enable_ptp(nodes: CameraNodes) -> None:
    device = nodes.device
    if not (device.is_readable("GevIEEE1588") and "Action0" in device.get_entries("TriggerSource")):
        raise nodes.create_error("PTP sync needs IEEE 1588 and action command support; use a trigger wire")
    nodes.write_node("GevIEEE1588", True)
    for key in ("ActionDeviceKey", "ActionGroupKey", "ActionGroupMask"):
        if nodes.device.is_readable(key):
            nodes.write_node(key, ACTION_KEY)
        else:  # The standard makes the device key write-only.
            nodes.device.set_value(key, ACTION_KEY)


def wait_for_ptp(cameras: Sequence[CameraNodes]) -> None:
    """Wait until every clock is locked to one PTP master, about 10 s after power-on."""
    deadline = time.monotonic() + PTP_TIMEOUT_S
    while True:
        master_count, errors = 0, []
        for nodes in cameras:
            nodes.try_command("GevIEEE1588DataSetLatch")
            status = nodes.get_value(nodes.find_node("GevIEEE1588StatusLatched", "GevIEEE1588Status"))
            offset_ns = nodes.get_integer("GevIEEE1588OffsetFromMasterLatched", 0)
            master_count += status == "Master"
            if status == "Master" and master_count > 1:
                errors.append(nodes.create_error("it is a second PTP master; put all cameras on one network"))
            elif status not in ("Master", "Slave") or abs(offset_ns) > MAX_PTP_OFFSET_NS:
                errors.append(nodes.create_error(f"PTP did not converge ({status}, offset {offset_ns} ns)"))
        if not errors:
            return
        if time.monotonic() > deadline:
            raise errors[0]
        time.sleep(0.25)
