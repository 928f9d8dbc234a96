"""A light-field video: `sequence.json`, and one of Plenorig's directories for each frame."""

from pathlib import Path
from typing import Any

from common.storage import read_document
from recon.files.document import create_damage_error
from recon.files.native import INDEX

SEQUENCE = "sequence.json"
SEQUENCE_VERSION = 1


def get_frame_directory(sequence: Path, frame: int) -> Path:
    return sequence / f"{frame:06}"


def read_sequence_index(sequence: Path) -> dict[str, Any]:
    index = read_document(sequence / SEQUENCE, "sequence", SEQUENCE_VERSION)
    try:
        numbers = {
            "frames": list(map(int, index["frames"])),
            "reference_frame": int(index["reference_frame"]),
        }
        return index | numbers | {"steady": index["steady"]}
    except (KeyError, TypeError, ValueError) as error:
        raise create_damage_error(sequence / SEQUENCE, error) from error


def list_finished_frames(sequence: Path) -> list[int]:
    return sorted(
        int(index.parent.name) for index in sequence.glob(f"*/{INDEX}") if index.parent.name.isdecimal()
    )
