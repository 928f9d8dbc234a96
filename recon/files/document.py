"""A light field's attributes as JSON: `field.json`, and its copy inside exported .mat and .h5 files."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import PlenorigError
from common.storage import check_stamp
from recon.field import LightField, Optics, SceneMaps
from recon.files.limits import check_grid

KIND, VERSION = "field", 1
MAPS = ("disparity", "confidence", "disaster")


def map_layers(field: LightField) -> dict[str, NDArray[np.float32]]:
    """The scene maps that the field has, by name."""
    return {name: values for name in MAPS if (values := getattr(field.maps, name, None)) is not None}


def serialize_field(field: LightField) -> dict[str, Any]:
    """Everything but pixels."""
    optics = field.optics and {
        "focal_px": float(field.optics.focal_px),
        "mm_per_step": float(field.optics.mm_per_step),
        # JSON has no infinity: null means parallel views.
        "convergence_mm": None if math.isinf(z := field.optics.convergence_mm) else float(z),
        "principal_px": _convert_to_list(field.optics.principal_px),
    }
    return {
        "format": f"plenorig-{KIND}",
        "version": VERSION,
        "grid": _convert_to_list(field.grid),
        "transfer": field.transfer,
        "handedness": _convert_to_list(field.handedness),
        "disparity_range": _convert_to_list(field.disparity_range),
        "optics": optics,
        "method": field.method,
        "quality": field.quality,
        "maps": field.maps
        and {"position": _convert_to_list(field.maps.position), "layers": list(map_layers(field))},
        "views": [
            {"position": position, "synthesised": index in field.synthesised}
            for index, position in enumerate(field.positions.tolist())
        ],
    }


def _convert_to_list(values: Any) -> Any:
    return None if values is None else np.asarray(values).tolist()


def parse_document(text: str | bytes, label: Path) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlenorigError(f"{label} is not valid JSON: {error}") from error
    check_stamp(label, document, KIND, VERSION)
    return document


def create_damage_error(label: Path, error: Exception) -> PlenorigError:
    cause = f"it has no {error}" if isinstance(error, KeyError) else error
    return PlenorigError(f"{label} is damaged: {cause}")


def deserialize_field(
    document: dict[str, Any], label: Path, views: NDArray[Any], read_map: Callable[[str], NDArray[np.float32]]
) -> LightField:
    try:
        return _build_field(document, views, read_map)
    except (KeyError, TypeError, ValueError, OverflowError, PlenorigError) as error:
        raise create_damage_error(label, error) from error


def _parse_pair(values: Any) -> tuple[float, float]:
    first, second = map(float, values)
    if not abs(first) + abs(second) < 1e9:
        raise ValueError(f"{values} is out of range")
    return first, second


def _parse_optics(stored: dict[str, Any]) -> Optics:
    focal_px, mm_per_step = float(stored["focal_px"]), float(stored["mm_per_step"])
    convergence_mm = math.inf if stored["convergence_mm"] is None else float(stored["convergence_mm"])
    return Optics(focal_px, mm_per_step, convergence_mm, _parse_pair(stored["principal_px"]))


def _build_field(
    document: dict[str, Any], views: NDArray[Any], read_map: Callable[[str], NDArray[np.float32]]
) -> LightField:
    grid, handedness, span, maps = (
        document[key] for key in ("grid", "handedness", "disparity_range", "maps")
    )
    if grid is not None:
        rows, columns = _parse_pair(grid)
        check_grid(grid := (int(rows), int(columns)))
    if handedness is not None:
        column_sign, row_sign = _parse_pair(handedness)
        handedness = int(column_sign), int(row_sign)
    if maps is not None:
        maps = SceneMaps(
            _parse_pair(maps["position"]), **{name: read_map(name) for name in MAPS if name in maps["layers"]}
        )
    return LightField(
        views,
        np.array([_parse_pair(view["position"]) for view in document["views"]]),
        grid,
        document["transfer"],
        handedness,
        None if span is None else _parse_pair(span),
        None if document["optics"] is None else _parse_optics(document["optics"]),
        None if document["method"] is None else str(document["method"]),
        frozenset(index for index, view in enumerate(document["views"]) if view["synthesised"]),
        maps,
        quality=None if document.get("quality") is None else str(document["quality"]),
    )
