"""Import and export of other tools' calibration formats."""

from calibration.exchange.registry import UNITS_MM, export_rig, import_rig

__all__ = ["UNITS_MM", "export_rig", "import_rig"]
