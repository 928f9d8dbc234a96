"""Trained weights: safetensors files that say what they are and which command made them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from common.errors import PlenorigError
from common.storage import check_stamp, write_file_atomically

FORMAT_VERSION = 1


def get_shipped_path(kind: str) -> Path:
    """The weights that come with a method."""
    return Path(__file__).with_name("trained") / f"{kind}.safetensors"


def _get_format_name(kind: str) -> str:
    return f"plenorig-{kind} weights"


def save_weights(path: Path, tensors: Mapping[str, Tensor], kind: str, metadata: Mapping[str, Any]) -> None:
    """Store `tensors` for the method `kind`, replacing `path`. `metadata` is anything JSON can hold."""
    document = {"format": _get_format_name(kind), "version": FORMAT_VERSION, **metadata}
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_file_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(save(on_host, {"plenorig": json.dumps(document)}))


@contextmanager
def _open_weights(path: Path) -> Iterator[tuple[Any, Any]]:
    """The open safetensors file, and its unvalidated metadata."""
    if not path.is_file():
        raise PlenorigError(f"there is no weights file at {path}")
    try:
        with safe_open(path, "pt") as stored:
            yield stored, json.loads((stored.metadata() or {}).get("plenorig", "null"))
    except (SafetensorError, ValueError) as error:
        raise PlenorigError(f"{path} is not a readable weights file: {error}") from error


def has_weights_kind(path: Path, kind: str) -> bool:
    with _open_weights(path) as (_, document):
        return isinstance(document, dict) and document.get("format") == _get_format_name(kind)


def load_weights(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the metadata."""
    with _open_weights(path) as (stored, document):
        check_stamp(path, document, f"{kind} weights", FORMAT_VERSION)
        return {name: stored.get_tensor(name) for name in stored.keys()}, document  # noqa: SIM118


def load_into[Model: nn.Module](model: Model, path: Path | None, kind: str) -> Model:
    """Fill `model` from `path`, or else with the shipped weights, ready for use."""
    path = path or get_shipped_path(kind)
    try:
        model.load_state_dict(load_weights(path, kind)[0])
    except RuntimeError as error:
        raise PlenorigError(f"{path} does not hold the tensors that {kind} needs") from error
    return model.eval()
