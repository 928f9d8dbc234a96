"""What a user can choose about a reconstruction. Light to import: no torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.errors import PlenorigError

QUALITIES = ("fast", "best")
"""`fast` estimates disparity by plane sweep and optical flow, and `best` by networks."""
MIN_MEMORY_MB = 16
DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Options:
    """Settings that few reconstructions need to change."""

    weights: Path | None = None
    """The output of `plenorig train`, in place of the shipped weights."""
    memory_mb: int | None = None
    """Working memory for tiles, beyond the views themselves. None chooses it by the device."""
    settings: dict[str, str] = field(default_factory=dict)
    """A method's own settings by name, as `--set NAME=VALUE` gives them."""
    quality: str | None = None
    """One of `QUALITIES`. None follows `weights` if they are for `efs`, and otherwise the device."""

    def __post_init__(self) -> None:
        validate_quality(self.quality)


def validate_quality(quality: str | None) -> None:
    if quality is not None and quality not in QUALITIES:
        raise PlenorigError(f"unknown quality {quality!r}; choose from {', '.join(QUALITIES)}")


@dataclass(frozen=True)
class NoSettings:
    """The settings of a method that has none."""


_SWITCH = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}


def parse_settings[Settings](kind: type[Settings], settings: Mapping[str, str]) -> Settings:
    """Fill a dataclass from `--set` strings, each read as the type of its default."""
    defaults = vars(kind())
    values: dict[str, Any] = {}
    for given, text in settings.items():
        name = given.replace("-", "_")
        if name not in defaults:
            known = ", ".join(defaults).replace("_", "-") or "none"
            raise PlenorigError(f"this method has no setting {given!r}; it has: {known}")
        expected_type = type(defaults[name])
        try:
            values[name] = _SWITCH[text.lower()] if expected_type is bool else expected_type(text)
            if expected_type is float and not math.isfinite(values[name]):
                raise ValueError(text)
        except (KeyError, ValueError) as error:
            expected = {bool: "on or off", int: "a whole number"}.get(expected_type, "a number")
            raise PlenorigError(f"the setting {given} must be {expected}, not {text!r}") from error
    return kind(**values)


def require_counts(settings: object, *names: str) -> None:
    """Reject a count below 1 among the named fields of `settings`."""
    for name in names:
        if getattr(settings, name) < 1:
            raise PlenorigError(f"the setting {name} must be at least 1, not {getattr(settings, name)}")
