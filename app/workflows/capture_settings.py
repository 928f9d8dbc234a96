"""Array settings from a saved file and from words typed on the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from common.errors import PlenorigError
from drivers import ArraySettings, Faults
from drivers.settings import parse

_LISTS = "region", "white_balance"


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals and value.strip()):
        raise PlenorigError(f"{text!r} must have the form NAME=VALUE")
    return name.strip(), value.strip()


def _parse_value(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "none":
        return None
    return value.split(",") if name in _LISTS and isinstance(value, str) else value


def with_changes(
    settings: ArraySettings, shared: Mapping[str, Any], assignments: Sequence[str]
) -> ArraySettings:
    """Apply the `shared` values that are not None, then `[CAMERA:]NAME=VALUE` assignments.

    Those for one camera come last, whatever the order in which they were typed.
    """
    targets: dict[str, dict[str, Any]] = {
        "": {name: value for name, value in shared.items() if value is not None}
    }
    for target, value in map(_parse_assignment, assignments):
        camera, _, name = target.rpartition(":")
        targets.setdefault(camera, {})[name.replace("-", "_")] = value
    for camera, values in targets.items():
        settings = settings.changed(
            camera or None, **{name: _parse_value(name, value) for name, value in values.items()}
        )
    return settings


def is_chosen(names: Sequence[str], shared: Mapping[str, Any], assignments: Sequence[str]) -> bool:
    """Whether the user gave a value for any of `names`."""
    typed = {_parse_assignment(text)[0].rpartition(":")[2].replace("-", "_") for text in assignments}
    return any(shared.get(name) is not None or name in typed for name in names)


def parse_faults(assignments: Sequence[str]) -> Faults:
    values = {name.replace("-", "_"): value for name, value in map(_parse_assignment, assignments)}
    known = [entry.name for entry in fields(Faults)]
    if unknown := values.keys() - known:
        raise PlenorigError(f"there is no fault {unknown.pop()!r}; choose from {', '.join(known)}")
    return parse(Faults, values, "faults")
