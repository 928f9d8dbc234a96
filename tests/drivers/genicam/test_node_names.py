"""Checks names against the descriptions that real FLIR cameras carry."""

import ast
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import drivers.genicam
from drivers import PIXEL_FORMATS
from tests.drivers.fake_cameras import BFS, BFS_GIGE, GS3, FakeCameraBus

UNDESCRIBED_NAMES = {
    # Spinnaker's own transport-layer and stream maps, which no camera describes.
    *("DeviceType", "GigEVision", "DeviceCurrentSpeed", "HighSpeed", "OldestFirst", "Manual"),
    *("StreamBufferHandlingMode", "StreamBufferCountMode", "StreamBufferCountManual"),
    # Older GigE cameras, and other makers.
    *("GevTimestampControlLatch", "GevTimestampValue", "ExposureTimeAbs", "DeviceLinkThroughputLimitMode"),
}
NOT_NODES = {
    "Aravis",
    "GLib",
    "PySpin",
    "System",
    "GigE",
    "Stream",
    "Line",
    "Mono",
    "Bayer",
}
NOT_NODES |= {"Binning", "Mode"}  # Halves of names that are built from an axis.
COMPOSED_NAMES = {f"Binning{axis}{mode}" for axis in ("Horizontal", "Vertical") for mode in ("", "Mode")}
NODE_TYPES = {bool: "Boolean", int: "Integer", float: "Float", str: "Enumeration", type(None): "Command"}


def parse_nodes(path):
    """Return each node's type and enumeration entries, by node name."""
    text = path.read_text(errors="replace")
    return {
        node.get("Name"): (
            node.tag.partition("}")[2],
            {entry.get("Name") for entry in node.findall("{*}EnumEntry")},
        )
        for node in ElementTree.fromstring(text[text.index("<") :]).iter()
        if node.get("Name") and not node.tag.endswith(("EnumEntry", "pVariable"))
    }


def test_every_name_in_the_driver_is_a_real_node_or_entry(shared):
    real = set()
    for path in (shared / "genicam").glob("*.xml"):
        for name, (_, entries) in parse_nodes(path).items():
            real |= {name, *entries}
    used = {
        node.value
        for path in Path(drivers.genicam.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and re.fullmatch(r"(pgr)?[A-Z]\w*[a-z]\w*", node.value)
    }
    used = (used | COMPOSED_NAMES | set(PIXEL_FORMATS)) - {"Horizontal", "Vertical"}
    assert len(used) > 90
    assert used - real - NOT_NODES - UNDESCRIBED_NAMES == set()


@pytest.mark.parametrize(
    ("model", "file"),
    [(BFS, "PGR_BFS_U3_51S5M.xml"), (BFS_GIGE, "FLIR-BFS-PGE-23S6C.xml"), (GS3, "PGR_GS3_U3_51S5C.xml")],
)
def test_fake_cameras_match_their_models_nodes_types_and_entries(shared, model, file):
    real, camera = parse_nodes(shared / "genicam" / file), FakeCameraBus().add(1, model)[0]
    for name in camera.specs.keys() - UNDESCRIBED_NAMES:
        default = camera.specs[name].default
        kind, entries = real[name]
        assert kind == NODE_TYPES[type(default)], name
        if isinstance(default, str):
            assert set(camera.get_domain(name)) <= entries, name
